"""`train`, as the labelling page runs it: its settings come as JSON, and its progress goes out as JSON lines."""

import json
import signal
import sys

from ..base.errors import BertBlendError, spelling_flags
from ..base.progress import Callback, Stage, reporting_to
from .train import train


def _send(**fields: object) -> None:
    """Print a JSON line. That fails once the page's process has gone, which ends the training."""
    print(json.dumps(fields), flush=True)


class _Lines(Callback):
    def on_note(self, text: str) -> None:
        _send(note=text)

    def on_progress(self, stage: Stage) -> None:
        _send(stage=vars(stage))

    def on_stage_begin(self, stage: Stage) -> None:
        _send(stage=vars(stage), **({"is_scoring": True} if stage.unit == "folds" else {}))

    def on_stage_end(self, stage: Stage) -> None:
        _send(stage=None)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # an exception, so that partial files are removed
    with spelling_flags(), reporting_to(_Lines()):
        try:
            train(**json.loads(sys.argv[1]), verbose=False)
        except (BertBlendError, OSError) as error:
            _send(error=str(error))
            sys.exit(2)
