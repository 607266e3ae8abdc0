"""Where a fit runs."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from .processes import Processes


@dataclass
class RunContext:
    """With `checkpoints`, a fit carries on from any that are there, and Ctrl-C stops it at the end of a step."""

    processes: Processes = field(default_factory=Processes)
    checkpoints: Path | None = None
    refits: float = 0  # the work of the copies that will score a fine-tuned model, in runs like its own

    def within(self, name: str) -> "RunContext":
        """Return the context of a stage that has checkpoints of its own."""
        return replace(self, checkpoints=self.checkpoints and self.checkpoints / name)
