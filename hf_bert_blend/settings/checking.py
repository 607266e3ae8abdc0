"""The options of the jobs that look at data, or at a model's answers to it."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ..data.options import ReadSettings
from ..options import Flag
from .shared import MODEL, OUTPUT_NAMES, TARGET, Data

if TYPE_CHECKING:
    from ..inference.predictor import Predictor


@dataclass
class EvaluateSettings(ReadSettings):
    model: Annotated["str | Path | Predictor", MODEL]
    data: Data
    output_dir: Annotated[str | Path | None, Flag("Write a report here.", Path, OUTPUT_NAMES, "DIR")] = None
    _: KW_ONLY
    target_precision: Annotated[float | None, TARGET] = None
    verbose: bool = True


@dataclass
class InspectSettings(ReadSettings):
    data: Data
