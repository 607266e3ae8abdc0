"""Where a fit runs."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from .processes import Processes


@dataclass
class RunContext:
    """With `checkpoints`, a fit carries on from any that are there, and Ctrl-C stops it at the end of a step."""

    processes: Processes = field(default_factory=Processes)
    checkpoints: Path | None = None
    later_work: float = 0  # the fine-tuning that may follow this run's, in runs like it
    is_judged_by_copies: bool = False  # so fine-tuning that was not asked for is left to them
    is_copy: bool = False  # which may be one of several short runs, and so keeps checkpoints by the clock

    def within(self, name: str) -> "RunContext":
        """Return the context of a stage that has checkpoints of its own."""
        return replace(self, checkpoints=self.checkpoints and self.checkpoints / name)
