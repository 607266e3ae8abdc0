"""Trainer's pushes, under our rule: a private repo unless told otherwise, and only the model's own files."""

from pathlib import Path
from typing import Any

from transformers import Trainer
from transformers.trainer_utils import HubStrategy
from transformers.utils import logging

from ..reporting.card import write_card
from ..reporting.results import trainer_results
from ..storage.folder import RESULTS
from ..storage.hub import explained_hub_errors, upload_model

logger = logging.get_logger("transformers.trainer")


class SharingTrainer(Trainer):
    hub_model_id: str

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        private = self.args.hub_private_repo is not False if private is None else private
        with explained_hub_errors(self.args.hub_model_id or Path(self.args.output_dir).name):
            super().init_hf_repo(token=token, private=private)

    def create_model_card(self, model_name: str | None = None, **metadata: Any) -> None:
        if self.is_world_process_zero():
            self._write_card(Path(self.args.output_dir), model_name, **metadata)

    def _write_card(self, folder: Path, model_name: str | None = None, **metadata: Any) -> None:
        results = trainer_results(self.model.config.to_dict(), self.state.log_history, self.settings(), metadata)
        folder.mkdir(parents=True, exist_ok=True)
        write_card(folder, results, self.hub_model_id or model_name or Path(self.args.output_dir).absolute().name)

    def settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def _upload(self, folder: Path, token: str | None = None, revision: str | None = None, **options: Any) -> Any:
        # A results file here describes an earlier model.
        options |= {"revision": revision or self.args.hub_revision, "ignore_patterns": [RESULTS]}
        return upload_model(folder, self.hub_model_id, token or self.args.hub_token, **options)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **metadata: Any,
    ) -> Any:
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        if self.hub_model_id is None:
            self.init_hf_repo(token=token, private=private)
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        self.create_model_card(**metadata)
        folder = Path(self.args.output_dir)
        return self._upload(folder, token, revision, commit_message=commit_message, run_as_future=not blocking)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Sends the checkpoint's model, code and tokenizer, never its optimizer or arguments, which hold paths."""
        if not self.is_world_process_zero() or self.args.hub_strategy == HubStrategy.END:
            return
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        self._write_card(Path(checkpoint_folder))
        try:
            self._upload(Path(checkpoint_folder), commit_message=f"Training in progress, step {self.state.global_step}")
        except ValueError as error:
            # A push that fails must not end the run.
            logger.warning("%s Training goes on.", error)
