"""The options that several jobs take."""

from pathlib import Path
from typing import Annotated

from ..options import Flag

OUTPUT_NAMES = ("--output-dir", "--output", "-o")
MODEL = Flag("A trained folder, an export or a Hub id.", str, metavar="MODEL", is_argument=True)

# Data is anything that `read_dataset` takes.
Data = Annotated[object, Flag("A file, a folder or a Hub dataset id.", str, metavar="DATA", is_argument=True)]
Output = Annotated[str | Path, Flag("The folder to write.", Path, OUTPUT_NAMES, "DIR")]
Test = Annotated[object, Flag("Rows for the final score. Without it, some are held out.", str, metavar="FILE")]
Encoder = Annotated[str | Path | None, Flag("A Hub id or a folder, ours too. Without it, one is chosen.", str)]
Epochs = Annotated[float | None, Flag("Passes over the rows. 0 gives the warm start alone, in seconds.")]
MaxLength = Annotated[int | None, Flag("Tokens kept of a text. Without it, follows the data.")]
TARGET = Flag("The share of `auto` answers that must be right, such as 0.98.")
Overwrite = Annotated[bool, Flag("Replace a model that is already in the folder.", names=("--overwrite",))]
Device = Annotated[str | None, Flag("cpu, cuda or mps. Without it, the fastest there is.", metavar="NAME")]
