"""Arguments and printing only. Each command imports its job when it runs, so `--help` is quick."""

import io
import signal
import sys

from .. import shell
from ..data.columns import ColumnDoubt
from ..errors import BertBlendError
from ..reporting import terminal
from .commands import app, is_main_process

# Importing them adds their commands, in this order.
from . import learning, shipping, checking  # noqa: F401  # isort: skip


def _on_sigterm(*_: object) -> None:
    """An exception, so that partial files are removed on the way out."""
    terminal.note("Stopped by SIGTERM. Earlier files are intact, and `train` can go on with --resume.")
    sys.exit(128 + signal.SIGTERM)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the user's script
    earlier = signal.signal(signal.SIGTERM, _on_sigterm)
    try:
        app(prog_name="bert-blend")
    except (BertBlendError, OSError) as error:
        if is_main_process():
            terminal.note(*f"Error: {error}".split("\n"))
            if isinstance(error, ColumnDoubt) and error.flags:
                terminal.note("", "  " + shell.command(["bert-blend", *sys.argv[1:], *error.flags]))
        sys.exit(2)
    finally:
        signal.signal(signal.SIGTERM, earlier)
