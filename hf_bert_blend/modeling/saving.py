"""Loading, saving and pushing weights."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from huggingface_hub import CommitInfo
from safetensors import SafetensorError
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import cached_file, logging

from ..base.errors import BertBlendError
from ..io.storage.folder import (
    CAUTIONS,
    CONFIG,
    NOVELTY,
    REPORT,
    RESULTS,
    are_outdated,
    read_arrays,
    read_json,
    write_json,
    write_remote_code,
)
from .remote.modeling_bert_blend import BertBlendPreTrainedModel
from .remote.open_set import NoveltyStatistics
from .tokenizer_files import save_tokenizer, tokenizer_of

if TYPE_CHECKING:
    from ..base.records import Results

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")
logger = logging.get_logger("transformers.bert_blend")


def _copy_into_memory(model: PreTrainedModel) -> None:
    """Detach the weights from their mapped file. A copy over it would change them, and a shorter one is a SIGBUS.

    Its own `disable_mmap` would hold the file twice over while it loads.
    """
    for weight in model.parameters():
        if weight.is_cpu:
            weight.data = weight.data.clone()
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, buffer.clone())  # a buffer is a view, whose base would keep the mapping


def _withdraw_outdated_scores(folder: Path) -> None:
    """Take an earlier model's scores out of a folder whose weights have just been replaced by retrained ones."""
    try:
        results = read_json(folder / RESULTS)
    except BertBlendError:  # there is none, or the user's script keeps a file of that name
        return
    config = read_json(folder / CONFIG)
    if not (isinstance(results, dict) and are_outdated(cast("Results", results), config)):
        return
    from ..io.storage.ownership import free_name
    from ..report.card import write_card
    from ..report.results import unscored_results

    write_card(folder, unscored_results(config), folder.absolute().name)
    if (page := folder / REPORT / "index.html").exists():
        page.rename(free_name(page))
    (folder / CAUTIONS).unlink(missing_ok=True)
    (folder / RESULTS).unlink()


class Saving(BertBlendPreTrainedModel):
    # transformers would otherwise save the installed class's file as the remote code.
    _auto_class = None
    _source: tuple[str, dict[str, Any]] | None = None  # where its tokenizer is, with Hub options
    novelty: NoveltyStatistics | None
    _results: Any = None  # that it was loaded with. They hold the evidence for other routing targets

    @classmethod
    def register_for_auto_class(cls, auto_class: str = "AutoModel") -> None:
        """Do nothing, since every saved folder has its code already."""

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | Path, *args: object, **kwargs: object
    ) -> PreTrainedModel:
        """Load as transformers does, but refuse a damaged checkpoint, and keep no tie to its files."""
        source = pretrained_model_name_or_path
        hub = {key: value for key, value in kwargs.items() if key in HUB_OPTIONS}
        wants_info = kwargs.pop("output_loading_info", False)
        try:
            model, info = super().from_pretrained(source, *args, output_loading_info=True, **kwargs)
        except SafetensorError as error:
            raise OSError(f"model.safetensors in {source} is cut short or damaged ({error}). Copy it again.") from error
        except RuntimeError as error:
            if "ignore_mismatched_sizes" in str(error):
                error.args = (f"config.json in {source} does not describe the weights of model.safetensors. {error}",)
            raise
        missing = set(info["missing_keys"])
        if missing and model.config.architectures == ["BertBlendModel"]:  # the classifier is new
            missing = {name for name in missing if name.startswith("model.")}
            model.config.clear_calibration()
        elif missing and hasattr(model, "classifier") and model.classifier.is_untrained:  # it has other labels
            missing = {
                name for name in missing if not name.startswith(("classifier.standardiser", "classifier.targets"))
            }
        if missing:
            raise OSError(
                f"model.safetensors in {source} lacks {', '.join(sorted(missing)[:3])}. Copy it again or, to put "
                "another head on this encoder, use from_encoder_pretrained."
            )
        _copy_into_memory(model)
        model.keep_source(str(source), hub)
        config = model.config
        if hasattr(model, "novelty") and config.novel_share and not config.novelty_shape:
            with suppress(OSError):  # `Predictor` says that it is missing
                model.keep_novelty(read_arrays(Path(cached_file(source, NOVELTY, **hub))))
        with suppress(OSError, BertBlendError):
            model._results = read_json(Path(cached_file(source, RESULTS, **hub))) if config.routing else None
        return (model, info) if wants_info else model

    def keep_source(self, name: str, hub_options: Mapping[str, Any]) -> None:
        """Note where a push will find the tokenizer. A token is not kept, since a model may be pickled."""
        self._source = name, {key: hub_options[key] for key in ("revision", "subfolder") if key in hub_options}

    def keep_novelty(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Put the fields of an out-of-distribution detector among the weights."""
        self.config.novelty_shape = {name: list(values.shape) for name, values in arrays.items()}
        self.novelty = NoveltyStatistics(self.config.novelty_shape).to(self.device)
        for name, buffer in self.novelty.named_buffers():
            buffer.copy_(torch.as_tensor(arrays[name]))

    def save_pretrained(self, save_directory: str | Path, *args: object, **kwargs: Any) -> None:
        folder = Path(save_directory)
        pushes = kwargs.pop("push_to_hub", False)
        pushing: dict[str, Any] = {
            key: kwargs.pop(key) for key in ("repo_id", "private", "commit_message", "create_pr") if key in kwargs
        }
        # Trainer resumes from raw keys, so saving must not rename them.
        super().save_pretrained(folder, *args, **{"save_original_format": False, **kwargs})
        if not (folder / CONFIG).exists():  # this process is not the one that writes
            return
        write_remote_code(folder)
        _withdraw_outdated_scores(folder)
        if self._results and self.config.routing and not (folder / RESULTS).exists():
            from ..report.card import shareable

            write_json(folder / RESULTS, shareable(self._results))
        for weights in folder.glob("model*.safetensors"):
            shutil.copymode(folder / CONFIG, weights)  # safetensors ignores the umask
        # During training, the stock Trainer pushes its output folder with a checkpoint's weights but not its code.
        if re.fullmatch(r"checkpoint-\d+", folder.name):
            write_remote_code(folder.parent)
        if pushes:
            self.push_to_hub(pushing.pop("repo_id", folder.name), token=kwargs.get("token"), **pushing)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        tokenizer: PreTrainedTokenizerBase | None = None,
        private: bool | None = None,
        token: str | bool | None = None,
        max_shard_size: int | str = "50GB",
        tags: list[str] | None = None,
        **commit: Any,
    ) -> CommitInfo:
        """Push as transformers does, with a card and the tokenizer: by default, the one that the weights came with."""
        from ..io.hub.repos import open_repo
        from ..report.card import write_card
        from ..report.results import unscored_results
        from ..report.uploading import upload_model

        if tokenizer is None and self._source:
            tokenizer = tokenizer_of(self._source[0], **self._source[1], token=token)
        if tokenizer is None:
            logger.warning("No tokenizer came with this model. Push one too, or `pipeline` cannot load the repo.")
        repo_id = open_repo(repo_id, private, token).repo_id
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder, max_shard_size=max_shard_size)
            if tokenizer is not None:
                save_tokenizer(tokenizer, Path(folder))
            results = (self.config.routing and self._results) or unscored_results(self.config.to_dict())
            write_card(Path(folder), results | {"tags": tags or []}, repo_id)
            return upload_model(Path(folder), repo_id, token, **commit)
