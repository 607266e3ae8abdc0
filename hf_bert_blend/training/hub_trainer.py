"""Trainer's saves and pushes, under our rule: a private repo unless told otherwise, and only the model's own files.

Cards and uploading are imported where they are used, so that training does not load them.
"""

import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from huggingface_hub import CommitInfo
from transformers import PreTrainedTokenizerBase, Trainer, TrainerCallback
from transformers.trainer_utils import HubStrategy
from transformers.utils import logging

from ..base.errors import BertBlendError
from ..modeling.tokenizer_files import save_tokenizer
from .adapters import has_adapter, merged

if TYPE_CHECKING:
    from ..base.records import Json
    from ..report.results import CardFacts

logger = logging.get_logger("transformers.trainer")


class _PushEachSave(TrainerCallback):
    def __init__(self, trainer: "HubTrainer") -> None:
        self.trainer = trainer

    def on_save(self, *_: object, **__: object) -> None:
        try:
            self.trainer.push_to_hub(f"Training in progress, step {self.trainer.state.global_step}")
        except BertBlendError as error:
            logger.warning("%s Training goes on.", error)


class HubTrainer(Trainer):
    hub_model_id: str | None

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        if self.args.push_to_hub and self.args.hub_strategy != HubStrategy.END:
            # Trainer's own pushes would send the optimizer and the arguments, which hold paths.
            self.args.hub_strategy = HubStrategy.END
            self.add_callback(_PushEachSave(self))

    def settings(self) -> "Json":
        raise NotImplementedError

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        from ..io.hub.repos import open_repo

        self.push_in_progress = None
        if self.is_world_process_zero():
            private = self.args.hub_private_repo is not False if private is None else private
            name = self.args.hub_model_id or Path(self.args.output_dir).absolute().name
            self.hub_model_id = open_repo(name, private, token or self.args.hub_token).repo_id

    def save_model(self, output_dir: str | None = None, *args: object, **kwargs: object) -> None:
        super().save_model(output_dir, *args, **kwargs)
        if self.args.should_save:
            self._write_tokenizer(Path(output_dir or self.args.output_dir))

    def _write_tokenizer(self, folder: Path) -> None:
        tokenizer = self.processing_class or getattr(self.data_collator, "tokenizer", None)
        if isinstance(tokenizer, PreTrainedTokenizerBase):
            save_tokenizer(tokenizer, folder)

    def create_model_card(self, model_name: str | None = None, **metadata: "Unpack[CardFacts]") -> None:
        if self.is_world_process_zero():
            self._write_card(Path(self.args.output_dir), model_name, **metadata)

    def _write_card(self, folder: Path, model_name: str | None = None, **metadata: "Unpack[CardFacts]") -> None:
        from ..report.card import write_card
        from ..report.results import trainer_results

        results = trainer_results(self.model.config.to_dict(), self.state.log_history, self.settings(), metadata)
        folder.mkdir(parents=True, exist_ok=True)
        write_card(folder, results, self.hub_model_id or model_name or Path(self.args.output_dir).absolute().name)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **metadata: Any,
    ) -> CommitInfo | Future[CommitInfo] | None:
        """Upload the model's own files. An adapter is merged into a copy first, so that the repo loads by itself."""
        from ..report.uploading import upload_model

        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        if self.hub_model_id is None or private is not None:
            self.init_hf_repo(token=token, private=private)
        if not self.is_in_train:
            pushes = self.args.push_to_hub
            self.args.push_to_hub = False  # or saving would push
            try:
                self.save_model()
            finally:
                self.args.push_to_hub = pushes
            self.create_model_card(**metadata)
        weights = None if has_adapter(self.model) else self.accelerator.get_state_dict(self.model_wrapped)
        if not self.is_world_process_zero():
            return None
        staging = tempfile.TemporaryDirectory()
        folder = Path(staging.name)
        merged(self.model).save_pretrained(folder, state_dict=weights)
        self._write_tokenizer(folder)
        self._write_card(folder, **metadata)

        def upload() -> CommitInfo:
            with staging:
                commit = {"commit_message": commit_message, "revision": revision or self.args.hub_revision}
                return upload_model(folder, str(self.hub_model_id), token or self.args.hub_token, **commit)

        return upload() if blocking else ThreadPoolExecutor(1).submit(upload)
