"""`bert-blend label`: label a file in the browser."""

import secrets
import sys
import threading
import webbrowser
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from ..base import shell
from ..base.errors import BertBlendError
from ..base.options import OUTPUT_NAMES, Device, Flag, takes
from ..io.hub.revisions import Pinning
from ..io.options import ReadSettings
from ..report.terminal import note
from ..server import check_extra

_USUAL_PORT = 8001


@dataclass
class LabelSettings(Pinning, ReadSettings):
    data: Annotated[
        object, Flag("Texts to add. Leave it out to go on with a project.", str, metavar="[FILE]", is_argument=True)
    ] = None
    _: KW_ONLY
    output: Annotated[str | Path, Flag("The project: one file, made if it is new.", Path, OUTPUT_NAMES[1:], "PROJECT")]
    names: Annotated[object, Flag("Labels to start from, one on each line.", str, metavar="FILE")] = None
    port: Annotated[int | None, Flag(f"Without it, {_USUAL_PORT} or any that is free.", metavar="N")] = None
    encoder: Annotated[str | Path | None, Flag("A Hub id or a folder, which the project remembers.", str)] = None
    allow_host: Annotated[
        str | None, Flag("A public name that it is reached by, as behind a proxy.", metavar="NAME")
    ] = None
    browser: Annotated[bool, Flag("Open the page, when run in a terminal.")] = True
    device: Device = None


@takes(LabelSettings)
def label(settings: LabelSettings) -> None:
    """Serve a project's labelling page on this machine alone, until SIGTERM, Ctrl-C or a notebook's interrupt."""
    check_extra()
    from ..labelling.app import behind_token, create_labelling_app
    from ..labelling.labeller import Labeller
    from ..server.connections import listen, run_until_stopped
    from ..server.gate import key_to_ask
    from ..server.sites import Sites

    key = key_to_ask()
    sites = Sites([settings.allow_host] if settings.allow_host else [])
    try:
        listener = listen("127.0.0.1", _USUAL_PORT if settings.port is None else settings.port, "--port")
    except BertBlendError:
        if settings.port is not None:
            raise
        listener = listen("127.0.0.1", 0, "--port")
    with listener:
        options = {"names": settings.names, "encoder": settings.encoder, **settings.reading()}
        with Labeller.open(settings.output, settings.data, **options) as labeller:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            app = create_labelling_app(labeller, key, sites)
            token, ticket = ("", "") if key else (secrets.token_hex(24), secrets.token_hex(24))
            guarded = app if key else behind_token(app, token, ticket)
            if settings.browser and sys.stderr.isatty():
                threading.Thread(target=webbrowser.open, args=(f"{address}/{ticket}",), daemon=True).start()
            again = shell.command(["bert-blend", "label", "-o", str(settings.output)])
            note(f"Every answer is saved as you give it. Ctrl-C stops, and `{again}` goes on.")
            run_until_stopped(guarded, listener, f"Label at {address}/{token}{'/' * bool(token)}")


def run(given: LabelSettings) -> None:
    """Label a file in the browser, with a model that learns as you go."""

    label(**vars(given))
