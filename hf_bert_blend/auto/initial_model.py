"""A new model on a given encoder, with a maximum length that fits the data."""

import math
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from tokenizers import Encoding
from transformers import PreTrainedConfig, PreTrainedTokenizerBase, set_seed

from ..base.cautions import Caution
from ..base.errors import BertBlendError
from ..base.tasks import task_of
from ..base.texts import Text
from ..inference.tokens import TextEncoder
from ..io.hub.downloads import encoder_source, explained_loading
from ..io.hub.revisions import unpinned
from ..io.rows import LabelledRows
from ..io.storage.folder import holds_model
from ..io.storage.migration import checked_config
from ..modeling import BertBlendConfig, BertBlendForSequenceClassification
from ..modeling.tokenizer_files import load_for_training
from .candidates import script_of, small_encoder
from .memory import release_freed_memory
from .settings import FitSettings

_SAMPLE = 2000
_MIN_LENGTH = 64
_MAX_LENGTH = 512
_MOST_WINDOWS = 8  # unless more are asked for


class InitialModel(NamedTuple):
    model: BertBlendForSequenceClassification
    tokenizer: PreTrainedTokenizerBase
    truncated_share: float
    cautions: list[Caution]

    def described(self) -> list[str]:
        config = self.model.config
        windows = f", in windows of {config.max_seq_length}" if config.max_windows > 1 else ""
        return [
            f"Maximum length: {config.max_input_length} tokens{windows}. {self.truncated_share:.1%} of rows are "
            "longer, and are cut to their start and end.",
            *(f"Caution: {caution.text}" for caution in self.cautions),
        ]


def _unknown_share(tokenizer: PreTrainedTokenizerBase, encodings: list[Encoding]) -> float:
    tokens = sum(len(encoding) - sum(encoding.special_tokens_mask) for encoding in encodings)
    return sum(encoding.ids.count(tokenizer.unk_token_id) for encoding in encodings) / max(tokens, 1)


def check_encoder(name: str) -> None:
    """Refuse a name that is no encoder. Only its config is read, so this can precede replacing any folder."""
    with explained_loading(name):
        if "model_type" not in PreTrainedConfig.get_config_dict(encoder_source(name), **unpinned(name)[1])[0]:
            raise ValueError("it has no config.json that names a model.")


def sample_texts(rows: LabelledRows) -> list[Text]:
    """Return enough of the texts to tell their language and their lengths."""
    return rows.sample(_SAMPLE).texts()


def _set_lengths(config: BertBlendConfig, lengths: np.ndarray, asked: int | None, are_single: bool) -> list[Caution]:
    """Read 99% of the rows whole or, if it is `asked`, that many tokens. What the encoder cannot fit takes windows."""
    limit = cast(int, config.max_seq_length)
    config.usual_length = math.ceil(np.quantile(lengths, 0.99))
    wanted = asked or max(math.ceil(config.usual_length / 32) * 32, _MIN_LENGTH)
    window = limit if asked else min(limit, _MAX_LENGTH)
    config.max_seq_length = min(wanted, window)
    # A pair's texts must be read together, and the article's heads stay as they are.
    if are_single and config.head == "blend":
        windows = max(math.ceil(((asked or config.usual_length) - 2) / (window - 2)), 1)
        config.max_windows = windows if asked else min(windows, _MOST_WINDOWS)
        if asked:
            config.max_seq_length = math.ceil((asked - 2) / windows) + 2
        config.complete()
    elif asked and asked > limit:
        text = f"The encoder reads at most {limit} tokens, so `--max-length {asked}` was lowered to that."
        return [Caution("length_lowered", text)]
    return []


def initial_model(name: str, rows: LabelledRows, settings: FitSettings, *, seeds: bool = True) -> InitialModel:
    """Load the encoder `name` under an untrained head for the labels of `rows`, which also set the maximum length."""
    texts = sample_texts(rows)
    language = script_of(texts)
    cautions = []
    if holds_model(Path(name)) and not settings.is_update:
        earlier = checked_config(Path(name)).get("id2label", {}).values()
        if lost := [label for label in earlier if label not in rows.label_names and len(earlier) > 1]:
            text = (
                f"{len(lost)} of the earlier model's labels have no row here and are dropped, such as {lost[0]!r}. "
                "To keep them, train on the earlier rows too."
            )
            cautions.append(Caution("dropped_labels", text))
    if seeds:  # a background thread must leave its caller's generators alone
        set_seed(settings.seed)
    release_freed_memory()
    with explained_loading(name):
        model = BertBlendForSequenceClassification.from_encoder_pretrained(
            name,
            head=settings.head,
            id2label=dict(enumerate(rows.label_names)),
            problem_type=task_of(rows.task).problem_type,
            columns=rows.columns,
        )
        tokenizer = load_for_training(encoder_source(name), **unpinned(name)[1])

    encoder = TextEncoder.from_transformers(tokenizer, min(model.config.max_seq_length, _MAX_LENGTH))
    encodings = encoder.encode(texts)
    unknown = _unknown_share(tokenizer, encodings)
    fitting = small_encoder(language if name != small_encoder(language) else "multilingual")
    advice = f"{unknown:.0%} of the text's tokens are unknown to the encoder. Try `--encoder {fitting}`."
    if unknown > 0.3:
        raise BertBlendError(f"{name} does not fit this text: {advice}")
    if unknown > 0.05:
        cautions.append(Caution("unknown_tokens", advice))

    lengths = encoder.lengths(texts, np.array(list(map(len, encodings))))
    cautions += _set_lengths(model.config, lengths, settings.max_length, isinstance(texts[0], str))
    return InitialModel(model, tokenizer, float((lengths > model.config.max_input_length).mean()), cautions)
