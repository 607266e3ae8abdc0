"""The options of an export."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from ..base.errors import BertBlendError
from ..base.options import MODEL, Device, Flag, Output, Overwrite
from ..io.hub.revisions import Pinning
from ..io.options import ReadSettings


@dataclass
class ExportSettings(Pinning, ReadSettings):
    model: Annotated[str | Path, MODEL]
    output_dir: Output
    _: KW_ONLY
    int8: Annotated[bool, Flag("Quantise. Refused if it loses over a point, beyond chance.", names=("--int8",))] = False
    data: Annotated[object, Flag("Labelled rows, not trained on, to check with.", str, metavar="FILE")] = None
    stock: Annotated[bool, Flag("Teach a plain transformers model, with no remote code.", names=("--stock",))] = False
    static: Annotated[bool, Flag("A table of tokens: far faster, and less accurate.", names=("--static",))] = False
    unlabelled: Annotated[
        object, Flag("More texts for --static, --fastest or --stock to learn from.", str, metavar="FILE")
    ] = None
    fastest: Annotated[bool, Flag("The fastest form that loses little.", names=("--fastest",))] = False
    within: Annotated[float | None, Flag("Points that --fastest may lose: 1 by default.", metavar="POINTS")] = None
    overwrite: Overwrite = False
    device: Device = None  # for distilling a stock model. ONNX is traced and checked on the CPU
    verbose: bool = True

    @property
    def allowed_loss(self) -> float:
        return (1 if self.within is None else self.within) / 100

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unlabelled is not None and not (self.stock or self.fastest or self.static):
            raise BertBlendError(
                "Only --static, --fastest and --stock learn from --unlabelled. Add one, or leave it out."
            )
        if self.within is not None and not self.fastest:
            raise BertBlendError("--within is the loss that --fastest may have. Add the one, or leave out the other.")
        if not 0 <= self.allowed_loss < 1:
            raise BertBlendError(f"--within is in points, from 0 to under 100, such as 0.5, not {self.within}.")
        if self.fastest and self.stock:
            raise BertBlendError("A stock architecture has no early exits. Give --fastest or --stock, not both.")
        if self.static and (others := [name for name in ("fastest", "int8", "stock") if getattr(self, name)]):
            raise BertBlendError(f"The static form has no encoder. Give --static or --{others[0]}, not both.")
