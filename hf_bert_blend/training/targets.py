"""What a linear model learns from."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Targets:
    """Index it as a tensor, to get those of some rows."""

    values: Tensor  # [rows, outputs]: each label's probability, or a standardised number
    weights: Tensor  # [rows], about 1 on average
    groups: Tensor  # [rows], equal for rows that must share a fold

    @classmethod
    def of(cls, values: Tensor, weights: Tensor | None = None, groups: Tensor | None = None) -> "Targets":
        """Make targets in which, by default, every row weighs 1 and is a group of its own."""
        return cls(
            values,
            torch.ones(len(values), device=values.device) if weights is None else weights,
            torch.arange(len(values), device=values.device) if groups is None else groups,
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Tensor | slice) -> "Targets":
        return Targets(self.values[rows], self.weights[rows], self.groups[rows])

    def to(self, device: torch.device) -> "Targets":
        return Targets(self.values.to(device), self.weights.to(device), self.groups.to(device))

    def followed_by(self, values: Tensor) -> "Targets":
        """Add more rows, such as pseudo-labelled ones, that each weigh 1."""
        groups = self.groups.max() + 1 + torch.arange(len(values))
        weights = torch.cat([self.weights, torch.ones(len(values))])
        return Targets(torch.cat([self.values, values]), weights, torch.cat([self.groups, groups]))

    def totals(self) -> Tensor:
        """Return each label's weighted count."""
        return (self.values * self.weights[:, None]).sum(0)

    def mean_of(self, rows: Tensor) -> Tensor:
        """Return the weighted mean of [rows, width], as [width]."""
        return (rows * self.weights[:, None]).mean(0) / self.weights.mean()
