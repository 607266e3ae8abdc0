"""The server's options."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ..options import Flag
from .shared import MODEL, Device

if TYPE_CHECKING:
    from ..inference.predictor import Predictor


@dataclass
class ServeSettings:
    model: Annotated["str | Path | Predictor", MODEL]
    _: KW_ONLY
    host: Annotated[str, Flag("0.0.0.0 lets other machines in.", names=("--host",), metavar="HOST")] = "127.0.0.1"
    port: Annotated[int, Flag("0 takes any that is free.", metavar="N")] = 8000
    max_queue: Annotated[int, Flag("Texts that may wait. A request past them gets a 429.", metavar="N")] = 1024
    # Two uploads and a small model's server then fit in 2 GB.
    file_memory: Annotated[int, Flag("Megabytes that reading one uploaded file may take.", metavar="MB")] = 750
    device: Device = None
    allow_host: Annotated[
        str | Sequence[str] | None,
        Flag("A public name that it is reached by, as behind a proxy. Repeat it for more.", list[str], metavar="NAME"),
    ] = None
    allow_origin: Annotated[
        str | Sequence[str] | None,
        Flag("Another site whose pages may call it, such as https://app.example.com.", list[str], metavar="URL"),
    ] = None
