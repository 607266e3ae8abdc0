"""Starting, loading and sharing weights, for both model classes."""

import copy
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoTokenizer, PreTrainedConfig, PreTrainedModel
from transformers import initialization as init
from transformers.utils import logging
from transformers.utils.hub import hf_api

from .configuration_bert_blend import BertBlendConfig
from .encoders import load_encoder, shorten, take_pooler
from .heads import BlendHead

logger = logging.get_logger(__name__)
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")
_CARD = """---
{header}
---

A text classifier with the `{head}` head of hf-bert-blend. Its labels are in `config.json`.

```python
from transformers import pipeline

print(pipeline("text-classification", model="{repo_id}", trust_remote_code=True)("Your text here"))
```
"""


class OutputLayer(nn.Linear):
    def __init__(self, width: int, labels: int, starting_bias: float) -> None:
        super().__init__(width, labels)
        self.starting_bias = starting_bias

    @property
    def is_untrained(self) -> bool:
        return bool((self.bias == self.starting_bias).all())


def _tokenizer_of(source: str, **options: Any) -> Any:
    """The tokenizer saved with a model, or None. Where its files are missing, transformers may make an empty one."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False, **options)
    except (OSError, ValueError):
        return None
    return tokenizer if len(tokenizer) > len(tokenizer.all_special_ids) else None


class BertBlendPreTrainedModel(PreTrainedModel):
    config_class = BertBlendConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    # The encoder refuses what it cannot do.
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = True
    # Otherwise Trainer leaves the scaling of accumulated batches to the model.
    accepts_loss_kwargs = False
    _source: str | None = None

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, BlendHead):
            init.zeros_(module.centre)
            init.constant_(module.gain, module.gain.shape[:2].numel() ** -0.5)
        elif isinstance(module, nn.Linear | nn.Conv1d) and module.bias is not None:
            bound = module.weight[0].numel() ** -0.5
            init.uniform_(module.weight, -bound, bound)
            init.constant_(module.bias, getattr(module, "starting_bias", 0.0))

    def get_input_embeddings(self) -> nn.Module:
        return self.base_model.encoder.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.base_model.encoder.set_input_embeddings(value)

    @classmethod
    def from_encoder_pretrained(cls, encoder: str | Path, max_layers: int | None = None, **kwargs: Any) -> Any:
        """A new head on a pretrained encoder, or on the encoder of a model that this package trained.

        `max_layers` keeps only the lowest layers. Other keywords are `BertBlendConfig` fields, `dtype`,
        `attn_implementation`, or the Hub options of `from_pretrained`.
        """
        name = str(encoder)
        hub = {key: kwargs.pop(key) for key in _HUB_OPTIONS if key in kwargs}
        options = {**hub, "dtype": kwargs.pop("dtype", torch.float32)}
        if "attn_implementation" in kwargs:
            options["attn_implementation"] = kwargs.pop("attn_implementation")
        known = {*BertBlendConfig.__dataclass_fields__, "num_labels", "output_attentions", "finetuning_task"}
        if unknown := sorted(set(kwargs) - known):
            raise TypeError(f"from_encoder_pretrained got keywords that BertBlendConfig lacks: {', '.join(unknown)}")

        found, _ = PreTrainedConfig.get_config_dict(name, **hub)
        if found.get("model_type") == BertBlendConfig.model_type:
            earlier = cls.from_pretrained(name, **options).base_model
            pretrained, pooler = earlier.encoder, getattr(earlier.head, "dense", None)
            kwargs.setdefault("encoder_name", earlier.config.encoder_name)
        else:
            pretrained = load_encoder(name, found, max_layers, **options)
            pooler = take_pooler(pretrained)
            kwargs.setdefault("encoder_name", None if Path(name).exists() else name)
        if (tokenizer := _tokenizer_of(name, **hub)) is not None:
            kwargs.setdefault("separator_id", tokenizer.sep_token_id)
            limit = min(tokenizer.model_max_length, 2**31)
            kwargs["max_seq_length"] = min(kwargs.get("max_seq_length") or limit, limit)
        model = cls._around(pretrained, pooler, max_layers, **kwargs)
        model._source = name
        return model

    @classmethod
    def _around(cls, encoder: Any, pooler: nn.Linear | None, depth: int | None, **fields: Any) -> Any:
        text_config = copy.deepcopy(encoder.config)
        shorten(text_config, depth)
        model = cls(BertBlendConfig(text_config=text_config, **fields)).to(encoder.dtype)
        weights = encoder.state_dict()
        target = model.base_model.encoder
        target.load_state_dict({key: weights[key] for key in target.state_dict()})
        if pooler is not None and model.config.head == "pooler":
            model.base_model.head.dense.load_state_dict(pooler.state_dict())
        return model.eval()

    def with_lowest_layers(self, depth: int) -> Any:
        """A new model with a copy of this encoder's lowest layers, the same settings and an untrained head."""
        fields = {name: getattr(self.config, name) for name in BertBlendConfig.__dataclass_fields__}
        del fields["text_config"]
        base = self.base_model
        model = self._around(base.encoder, getattr(base.head, "dense", None), depth, **fields)
        model.config.clear_calibration()
        model._source = self._source
        return model

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, except that a damaged checkpoint is refused instead of filled with random weights."""
        source = pretrained_model_name_or_path
        wants_info = kwargs.pop("output_loading_info", False)
        try:
            model, info = super().from_pretrained(source, *args, output_loading_info=True, **kwargs)
        except Exception as error:
            if type(error).__name__ != "SafetensorError":
                raise
            raise OSError(f"model.safetensors in {source} is cut short or damaged ({error}). Copy it again.") from error
        missing = set(info["missing_keys"])
        if model.config.architectures == ["BertBlendModel"]:
            missing -= {"classifier.weight", "classifier.bias"}
        if missing:
            raise OSError(
                f"model.safetensors in {source} lacks {', '.join(sorted(missing)[:3])}. Copy it again or, to put "
                "another head on this encoder, use from_encoder_pretrained."
            )
        model._source = str(source)
        return (model, info) if wants_info else model

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        # Trainer resumes from raw keys, so saving must not rename them.
        super().save_pretrained(save_directory, *args, **{"save_original_format": False, **kwargs})
        # During training, the stock Trainer pushes its output folder with a checkpoint's weights but not its code.
        if re.fullmatch(r"checkpoint-\d+", Path(save_directory).name):
            for code in Path(save_directory).glob("*.py"):
                shutil.copyfile(code, code.parent.parent / code.name)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        tokenizer: Any = None,
        private: bool | None = None,
        token: Any = None,
        max_shard_size: int | str = "50GB",
        tags: list[str] | None = None,
        **commit: Any,
    ) -> Any:
        """As in transformers, with a short card and the tokenizer: by default, the one that the weights came with."""
        if tokenizer is None and self._source:
            tokenizer = _tokenizer_of(self._source, token=token)
        if tokenizer is None:
            logger.warning("No tokenizer came with this model. Push one too, or `pipeline` cannot load the repo.")
        api = hf_api()
        repo_id = api.create_repo(repo_id, private=private, token=token, exist_ok=True).repo_id
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder, max_shard_size=max_shard_size)
            if tokenizer is not None:
                tokenizer.save_pretrained(folder)
            if not api.file_exists(repo_id, "README.md", token=token):
                metadata = {"pipeline_tag": "text-classification", "tags": ["bert-blend", *(tags or [])]}
                metadata |= {"base_model": self.config.encoder_name} if self.config.encoder_name else {}
                header = "\n".join(f"{key}: {json.dumps(value)}" for key, value in metadata.items())
                card = _CARD.format(header=header, head=self.config.head, repo_id=repo_id)
                Path(folder, "README.md").write_text(card, encoding="utf-8")
            return self._upload_modified_files(folder, repo_id, files_timestamps={}, token=token, **commit)
