from pathlib import Path

from ..errors import BertBlendError
from ..installed.tokenizer_files import load_tokenizer, save_tokenizer
from ..options import takes
from ..quiet import quiet_libraries
from ..reporting.terminal import note
from ..settings.shipping import FolderSettings
from ..storage.folder import RETIRED_CODE, checked_config, write_remote_code
from ..storage.replacing import amending, finish_replacing


@takes(FolderSettings)
def upgrade(settings: FolderSettings) -> None:
    """Give a folder from an earlier release today's code, in place. Its weights, scores and report stay as they are."""
    folder = Path(settings.folder).expanduser()
    if not folder.is_dir():
        raise BertBlendError(f"{folder} is not a folder. For a model on the Hub: download it, upgrade it, and push.")
    finish_replacing(folder)
    if "export" in checked_config(folder):
        raise BertBlendError(f"{folder} is an export, which holds no code and needs no upgrade.")
    with quiet_libraries(), amending(folder, note, RETIRED_CODE) as staging:
        write_remote_code(staging)
        save_tokenizer(load_tokenizer(folder), staging)
