"""How far a compressed file may expand. A few bytes can stand for a text on a million rows."""

from pathlib import Path

from ...base.errors import BertBlendError

ITEM = 100  # about what Python spends on a cell or a tag, besides its characters
_FREE = 500_000_000
_PER_BYTE = 1000


class Budget:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = path.stat().st_size
        self.left = self.limit = _FREE + _PER_BYTE * self.size

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise BertBlendError(
                f"{self.path} expands to over {self.limit / 1e6:,.0f} MB, the limit for a file of {self.size:,} bytes. "
                "Delete the rows, columns or repeats that you do not need, or save it as CSV, which has no limit."
            )
