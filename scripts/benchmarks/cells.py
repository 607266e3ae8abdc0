"""Cells and systems, and the text by which each is known."""

import ast
import re
import shlex
from typing import Any, NamedTuple, Self

from . import UsageError


class System(NamedTuple):
    """A peer, or our estimator with some parameters, in the working tree or at a commit."""

    peer: str | None = None
    commit: str | None = None
    assignments: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """From words such as `default`, `setfit`, `@38a7dfb` and `epochs=0`."""
        words = [word for word in shlex.split(text) if word != "default"]
        commits = [word[1:] for word in words if word.startswith("@")]
        assignments = sorted(word for word in words if re.fullmatch(r"(recipe\.)?\w+=.+", word))
        if len(commits) <= 1 and len(commits) + len(assignments) == len(words):
            return cls(None, commits[0] if commits else None, tuple(assignments))
        if len(words) == 1:
            return cls(peer=words[0])
        raise UsageError(f'{text!r} is not a system. Give one peer, or words such as "@38a7dfb epochs=0".')

    def __str__(self) -> str:
        words = [f"@{self.commit}"] * bool(self.commit) + [*self.assignments]
        return self.peer or " ".join(shlex.quote(word) if " " in word else word for word in words) or "default"

    def parameters(self) -> dict[str, Any]:
        return {name: _value(text) for name, _, text in (word.partition("=") for word in self.assignments)}


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


class Cell(NamedTuple):
    suite: str
    set: str  # a data set's name, and any conditions after colons
    system: System
    size: int
    seed: int

    @property
    def draw(self) -> str:
        """What cells of different systems have in common, and are paired by."""
        return f"{self.set}, {self.size:,} rows, seed {self.seed}"

    def __str__(self) -> str:
        return f"{self.suite}: {self.draw}: {self.system}"
