"""An encoder that fits the text, and a maximum length that fits the data."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding
from transformers import PreTrainedConfig, PreTrainedTokenizerBase, set_seed

from ..cautions import Caution
from ..data.rows import LabelledRows, Text, shown
from ..errors import BertBlendError
from ..inference.tokens import TextEncoder
from ..installed import BertBlendForSequenceClassification
from ..installed.tokenizer_files import load_tokenizer
from ..settings import FitSettings
from ..storage.folder import checked_config, holds_model
from ..storage.hub import first_line
from ..tasks import task_of

DEFAULT_ENCODERS = {
    "en": "sentence-transformers/all-MiniLM-L6-v2",
    "zh": "google-bert/bert-base-chinese",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
LANGUAGE_NAMES = {"en": "English", "zh": "Chinese", "multilingual": "neither all English nor all Chinese"}
_ENGLISH = re.compile("the|of|and|to|is|it|my|you|that|for|with|this|have|not|was|what|how|can|are|i")
_OTHER_LATIN = re.compile(
    "el|la|los|las|que|de|y|en|por|una|mi|con|para|le|les|des|est|et|une|je|pas|der|und|ich|ist|nicht|das|ein|mein|il|"
    "che|di|non|sono|um|meu|het|een|ik|niet|yang|dan|tidak|saya|och|att|jag|nie|bir"
)
_SAMPLE, _MIN_LENGTH, _MAX_LENGTH = 2000, 64, 512


def language_of(texts: Sequence[Text]) -> str:
    joined = " ".join(shown(text, 500) for text in texts).lower()
    han = len(re.findall(r"[\u3400-\u9fff]", joined))
    words = re.findall(r"[^\W\d_\u3400-\u9fff]+", joined)
    foreign = sum(not word.isascii() or bool(_OTHER_LATIN.fullmatch(word)) for word in words)
    if han > len(words) and foreign < 0.05 * han:
        return "zh"
    english = sum(bool(_ENGLISH.fullmatch(word)) for word in words)
    return "en" if han + foreign <= max(0.02 * len(words), 0.25 * english) else "multilingual"


class Start(NamedTuple):
    model: BertBlendForSequenceClassification
    tokenizer: PreTrainedTokenizerBase
    language: str
    cut_share: float
    cautions: list[Caution]


def _unknown_share(tokenizer: PreTrainedTokenizerBase, encodings: list[Encoding]) -> float:
    tokens = sum(len(encoding) - sum(encoding.special_tokens_mask) for encoding in encodings)
    return sum(encoding.ids.count(tokenizer.unk_token_id) for encoding in encodings) / max(tokens, 1)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise BertBlendError(f"Cannot load the encoder {name}: {first_line(error)}") from None


def check_encoder(name: str) -> None:
    """Cheaply, so that a mistyped name is found before anything is replaced."""
    with _explained(name):
        if "model_type" not in PreTrainedConfig.get_config_dict(name)[0]:
            raise ValueError("it has no config.json that names a model.")


def starting_model(rows: LabelledRows, settings: FitSettings) -> Start:
    texts = rows.sample(_SAMPLE).texts()
    language = language_of(texts)
    name, max_length = str(settings.encoder or DEFAULT_ENCODERS[language]), settings.max_length
    cautions = []
    if holds_model(Path(name)):
        earlier = checked_config(Path(name)).get("id2label", {}).values()
        if lost := [label for label in earlier if label not in rows.label_names and len(earlier) > 1]:
            text = (
                f"{len(lost)} of the earlier model's labels have no row here and are dropped, such as {lost[0]!r}. "
                "To keep them, train on the earlier rows too."
            )
            cautions.append(Caution("dropped_labels", text))
    set_seed(settings.seed)
    with _explained(name):
        model = BertBlendForSequenceClassification.from_encoder_pretrained(
            name,
            head=settings.head,
            id2label=dict(enumerate(rows.label_names)),
            problem_type=task_of(rows.task).problem_type,
            columns=rows.columns,
        )
        tokenizer = load_tokenizer(name)

    limit = model.config.max_seq_length
    encodings = TextEncoder.from_transformers(tokenizer, min(limit, _MAX_LENGTH)).encode(texts)
    unknown = _unknown_share(tokenizer, encodings)
    fitting = DEFAULT_ENCODERS[language if name != DEFAULT_ENCODERS[language] else "multilingual"]
    advice = f"{unknown:.0%} of the text's tokens are unknown to the encoder. Try --encoder {fitting}."
    if unknown > 0.3:
        raise BertBlendError(f"{name} does not fit this text: {advice}")
    cautions += [Caution("unknown_tokens", advice)] * (unknown > 0.05)

    lengths = np.array([len(encoding) for encoding in encodings])
    if max_length is None:
        max_length = int(np.clip(np.ceil(np.quantile(lengths, 0.99) / 32) * 32, _MIN_LENGTH, _MAX_LENGTH))
    elif max_length > limit:
        text = f"The encoder reads at most {limit} tokens, so --max-length {max_length} was lowered to that."
        cautions.append(Caution("length_lowered", text))
    model.config.max_seq_length = min(max_length, limit)
    return Start(model, tokenizer, language, float((lengths > model.config.max_seq_length).mean()), cautions)
