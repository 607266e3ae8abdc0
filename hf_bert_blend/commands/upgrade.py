"""`bert-blend upgrade`: give an earlier release's folder today's code."""

from dataclasses import dataclass
from pathlib import Path

from ..base.errors import BertBlendError
from ..base.options import Folder, takes
from ..base.quiet import quiet_libraries
from ..io.storage.folder import NOVELTY, RETIRED_CODE, read_results, write_remote_code
from ..io.storage.migration import checked_config
from ..io.storage.replacing import amending, finish_replacing
from ..report import terminal
from ..report.card import write_results
from ..report.terminal import note


@dataclass
class UpgradeSettings:
    folder: Folder


@takes(UpgradeSettings)
def upgrade(settings: UpgradeSettings) -> None:
    """Give a folder from an earlier release today's code, in place. Its weights, scores and report stay as they are."""
    folder = Path(settings.folder).expanduser()
    if not folder.is_dir():
        raise BertBlendError(f"{folder} is not a folder. For a model on the Hub: download it, upgrade it, and push.")
    finish_replacing(folder)
    if "export" in (config := checked_config(folder)):
        raise BertBlendError(f"{folder} is an export, which holds no code and needs no upgrade.")
    from ..modeling import BertBlendForSequenceClassification
    from ..modeling.tokenizer_files import load_tokenizer, save_tokenizer

    with quiet_libraries(), amending(folder, note, (*RETIRED_CODE, NOVELTY)) as staging:
        if config.get("novel_share") and not config.get("novelty_shape"):  # loading moves novelty.npz into the weights
            BertBlendForSequenceClassification.from_pretrained(folder).save_pretrained(staging)
        if results := read_results(folder):  # an earlier release's results and card may quote a row
            write_results(staging, results, folder.absolute().name)
        write_remote_code(staging)
        save_tokenizer(load_tokenizer(folder), staging)


def run(given: UpgradeSettings) -> None:
    """Give a folder from an earlier release today's code. Its weights and scores stay as they are."""

    upgrade(**vars(given))
    terminal.show(f"{given.folder} has today's code, and loads on transformers 4.57 and later.")
