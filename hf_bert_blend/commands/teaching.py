"""The command that teaches a model the sheets that `review` and `summarise` write."""

from collections.abc import Sequence
from pathlib import Path

from ..inference.kept_rows import INPUTS, current_file
from ..io.storage.invocation import Invocation, unused_path

EARLIER_FILE = "EARLIER_FILE"  # for the user to replace


def teaching_command(model: str, sheets: list[str], columns: Sequence[str] = ()) -> list[str]:
    """Give its words. `columns` are the flags that read the model's columns."""
    invocation, folder = Invocation.load(model), Path(model).expanduser()
    if invocation.data:
        return invocation.training_again(sheets, [] if {"--text", "--label"} & set(invocation.flags) else [*columns])
    if current_file(folder, INPUTS):  # as after a fit in Python
        folder = folder if folder.name.strip(".") else folder.resolve()
        return ["bert-blend", "train", *sheets, "--from", model, "-o", str(unused_path(folder))]
    return ["bert-blend", "train", EARLIER_FILE, *sheets, "-o", "NEW_FOLDER", *columns]
