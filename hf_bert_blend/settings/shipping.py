"""The options of the jobs that put a model to work."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from ..data.options import ReadSettings
from ..errors import BertBlendError
from ..options import Flag
from .shared import MODEL, TARGET, Device, Output, Overwrite


@dataclass
class ExportSettings(ReadSettings):
    model: Annotated[str | Path, MODEL]
    output_dir: Output
    _: KW_ONLY
    int8: Annotated[bool, Flag("Quantise. Refused if it loses over a point.", names=("--int8",))] = False
    data: Annotated[object, Flag("Labelled rows, not trained on, to check with.", str, metavar="FILE")] = None
    stock: Annotated[bool, Flag("Teach a plain transformers model, with no remote code.", names=("--stock",))] = False
    unlabelled: Annotated[object, Flag("More texts for --stock or --fastest to learn from.", str, metavar="FILE")] = (
        None
    )
    fastest: Annotated[bool, Flag("The fastest form that loses little.", names=("--fastest",))] = False
    within: Annotated[float | None, Flag("The points that --fastest may lose: 1 if not given.", metavar="POINTS")] = (
        None
    )
    overwrite: Overwrite = False
    device: Device = None  # for teaching a stock model. ONNX is traced and checked on the CPU

    @property
    def allowed_loss(self) -> float:
        return (1 if self.within is None else self.within) / 100

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unlabelled is not None and not (self.stock or self.fastest):
            raise BertBlendError("Only --stock and --fastest learn from --unlabelled. Add one, or leave it out.")
        if self.within is not None and not self.fastest:
            raise BertBlendError("--within is the loss that --fastest may have. Add the one, or leave out the other.")
        if not 0 <= self.allowed_loss < 1:
            raise BertBlendError(f"--within is in points, from 0 to under 100, such as 0.5, not {self.within}.")
        if self.fastest and self.stock:
            raise BertBlendError("A stock architecture has no early exits. Give --fastest or --stock, not both.")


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
    device: Device = None
