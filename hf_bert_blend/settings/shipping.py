"""The options of the jobs that put a model to work."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ..data.options import ReadSettings
from ..options import Flag
from .shared import MODEL, TARGET, Output, Overwrite

if TYPE_CHECKING:
    pass


@dataclass
class ExportSettings(ReadSettings):
    model: Annotated[str | Path, MODEL]
    output_dir: Output
    _: KW_ONLY
    int8: Annotated[bool, Flag("Quantise. Refused if it loses over a point.", names=("--int8",))] = False
    data: Annotated[object, Flag("Labelled rows, not trained on, to check with.", str, metavar="FILE")] = None
    overwrite: Overwrite = False


@dataclass
class FolderSettings:
    folder: Annotated[str | Path, Flag("A trained folder.", Path, metavar="DIR", is_argument=True)]


@dataclass
class PushSettings(FolderSettings):
    repo_id: Annotated[str, Flag("Such as me/router.", metavar="REPO_ID", is_argument=True)]
    _: KW_ONLY
    public: Annotated[bool, Flag("Without it, the repo is private.", names=("--public",))] = False
    token: str | None = None


@dataclass
class PredictSettings(ReadSettings):
    """The command's. `predict_file` and `Predictor` each take their part of it."""

    model: Annotated[str, MODEL]
    texts: Annotated[
        list[str] | None, Flag("Two at a time for a pair model.", metavar="[TEXT]...", is_argument=True)
    ] = None
    source: Annotated[str | None, Flag("Or - for standard input.", names=("--input", "-i"), metavar="FILE")] = None
    output: Annotated[Path | None, Flag("The input, with answers.", names=("--output", "-o"), metavar="FILE")] = None
    top_k: Annotated[int | None, Flag("Also give this many best labels.")] = None
    explain: Annotated[bool, Flag("Show the words that drove each answer.", names=("--explain",))] = False
    target_precision: Annotated[float | None, TARGET] = None
