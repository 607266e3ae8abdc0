"""The options of the jobs that look at data, or at a model's answers to it."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ..data.options import ReadSettings
from ..errors import BertBlendError
from ..options import Flag
from .shared import MODEL, OUTPUT_NAMES, TARGET, Data, Device

if TYPE_CHECKING:
    from ..inference.predictor import Predictor


@dataclass
class EvaluateSettings(ReadSettings):
    model: Annotated["str | Path | Predictor", MODEL]
    data: Data
    output_dir: Annotated[str | Path | None, Flag("Write a report here.", Path, OUTPUT_NAMES, "DIR")] = None
    _: KW_ONLY
    target_precision: Annotated[float | None, TARGET] = None
    against: Annotated["str | Path | Predictor | None", Flag("A model to beat.", str, metavar="OTHER_MODEL")] = None
    device: Device = None
    verbose: bool = True


@dataclass
class CalibrateSettings(ReadSettings):
    model: Annotated[str | Path, Flag("A trained folder or an export.", Path, metavar="MODEL", is_argument=True)]
    data: Data
    _: KW_ONLY
    target_precision: Annotated[float | None, TARGET] = None
    device: Device = None
    verbose: bool = True


@dataclass
class ReviewSettings(ReadSettings):
    model: Annotated["str | Path | Predictor", MODEL]
    input: Annotated[object, Flag("New rows.", str, ("--input", "-i"), "FILE")]
    output: Annotated[str | Path, Flag("The input, with the order to label it in.", Path, ("--output", "-o"), "FILE")]
    _: KW_ONLY
    rows: Annotated[int | None, Flag("Choose only this many. Without it, all are put in order.", metavar="N")] = None
    device: Device = None
    verbose: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rows is not None and self.rows < 1:
            raise BertBlendError(f"--rows must be 1 or more, not {self.rows}.")


@dataclass
class InspectSettings(ReadSettings):
    data: Data
