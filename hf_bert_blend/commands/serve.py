"""`bert-blend serve`: answer over HTTP."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from ..base.errors import BertBlendError
from ..base.options import MODEL, Device, Flag, takes
from ..inference.predictor import Predictor
from ..io.hub.revisions import Pinning
from ..io.options import one_or_several
from ..report.terminal import note
from ..server import check_extra
from ..server.limits import FILE_MEGABYTES

_LEAST_FILE_MEMORY = 200  # the readers' own libraries take much of this


@dataclass
class ServeSettings(Pinning):
    model: Annotated[str | Path | Predictor, MODEL]
    _: KW_ONLY
    host: Annotated[str, Flag("0.0.0.0 lets other machines in.", names=("--host",), metavar="HOST")] = "127.0.0.1"
    port: Annotated[int, Flag("0 takes any that is free.", metavar="N")] = 8000
    max_queue: Annotated[int, Flag("Texts that may wait. A request past them gets a 429.", metavar="N")] = 1024
    file_memory: Annotated[int, Flag("Megabytes that reading an upload may take.", metavar="MB")] = FILE_MEGABYTES
    device: Device = None
    allow_host: Annotated[
        str | Sequence[str] | None,
        Flag("A public name that it is reached by, as behind a proxy. Repeat it for more.", list[str], metavar="NAME"),
    ] = None
    allow_origin: Annotated[
        str | Sequence[str] | None,
        Flag("Another site whose pages may call it, such as https://app.example.com.", list[str], metavar="URL"),
    ] = None


@takes(ServeSettings)
def serve(settings: ServeSettings) -> None:
    """Answer over HTTP until SIGTERM, Ctrl-C or a notebook's interrupt, and then finish the requests in flight."""
    check_extra()
    from ..server.app import create_app
    from ..server.connections import listen, run_until_stopped
    from ..server.gate import KEY_VARIABLE, key_to_ask
    from ..server.sites import Sites

    key = key_to_ask()
    model = settings.model
    if settings.max_queue < 1:
        raise BertBlendError(f"--max-queue must be 1 or more, not {settings.max_queue}.")
    if settings.file_memory < _LEAST_FILE_MEMORY:
        raise BertBlendError(f"--file-memory must be {_LEAST_FILE_MEMORY} (MB) or more, not {settings.file_memory}.")
    sites = Sites(one_or_several(settings.allow_host), one_or_several(settings.allow_origin))
    predictor = model if isinstance(model, Predictor) else Predictor.from_pretrained(model)
    predictor.logits(["A damaged model must not look healthy."])
    is_hub_id = isinstance(model, str) and not Path(model).expanduser().exists()
    name = str(model) if is_hub_id else predictor.folder.resolve().name if predictor.folder else "model"
    app = create_app(predictor, name, settings.max_queue, key, sites, settings.file_memory * 10**6)
    with listen(settings.host, settings.port) as listener:
        host, port = listener.getsockname()[:2]
        if not key and not ip_address(host).is_loopback:
            note(f"Caution: anyone who can reach this machine can use the model. Set {KEY_VARIABLE} to ask for a key.")
        run_until_stopped(app, listener, f"Serving {name} at http://{f'[{host}]' if ':' in host else host}:{port}")


def run(given: ServeSettings) -> None:
    """Answer over HTTP, with a page for people. BERT_BLEND_API_KEY, if set, is the key that callers must send."""

    serve(**vars(given))
