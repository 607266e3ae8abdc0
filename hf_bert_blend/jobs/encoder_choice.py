"""An encoder that fits the text, and a maximum length that fits the data."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from transformers import AutoTokenizer, set_seed

from ..data.rows import LabelledRows, Text, shown
from ..errors import BertBlendError
from ..inference.tokens import TextEncoder
from ..model import BertBlendForSequenceClassification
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


def encoder_name(encoder: str | Path | None) -> str | None:
    """A Hub id as given, or a folder in one spelling, so that a resumed run knows it for the same."""
    if not encoder:
        return None
    path = Path(encoder).expanduser()
    if path.is_dir():
        return str(path.resolve())
    if path.is_absolute() or len(path.parts) > 2 or str(encoder).startswith("."):
        raise BertBlendError(f"Cannot load the encoder {encoder}: there is no such folder.")
    return str(encoder)


class Start(NamedTuple):
    model: Any
    tokenizer: Any
    language: str
    cut_share: float
    cautions: list[str]


def _unknown_share(tokenizer: Any, encodings: list[Any]) -> float:
    tokens = sum(len(encoding) - sum(encoding.special_tokens_mask) for encoding in encodings)
    return sum(encoding.ids.count(tokenizer.unk_token_id) for encoding in encodings) / max(tokens, 1)


def starting_model(rows: LabelledRows, encoder: str | None, head: str, max_length: int | None, seed: int) -> Start:
    texts = rows.sample(_SAMPLE).texts()
    language = language_of(texts)
    name = encoder or DEFAULT_ENCODERS[language]
    cautions = []
    if holds_model(Path(name)):
        earlier = checked_config(Path(name)).get("id2label", {}).values()
        if lost := [label for label in earlier if label not in rows.label_names and len(earlier) > 1]:
            cautions.append(
                f"{len(lost)} of the earlier model's labels have no row here and are dropped, such as {lost[0]!r}. "
                "To keep them, train on the earlier rows too."
            )
    set_seed(seed)
    try:
        model = BertBlendForSequenceClassification.from_encoder_pretrained(
            name,
            head=head,
            id2label=dict(enumerate(rows.label_names)),
            problem_type=task_of(rows.task).problem_type,
            columns=rows.columns,
        )
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise BertBlendError(f"Cannot load the encoder {name}: {first_line(error)}") from None

    limit = model.config.max_seq_length
    encodings = TextEncoder.from_transformers(tokenizer, min(limit, _MAX_LENGTH)).encode(texts)
    unknown = _unknown_share(tokenizer, encodings)
    fitting = DEFAULT_ENCODERS[language if name != DEFAULT_ENCODERS[language] else "multilingual"]
    advice = f"{unknown:.0%} of the text's tokens are unknown to the encoder. Try --encoder {fitting}."
    if unknown > 0.3:
        raise BertBlendError(f"{name} does not fit this text: {advice}")
    cautions += [advice] * (unknown > 0.05)

    lengths = np.array([len(encoding) for encoding in encodings])
    if max_length is None:
        max_length = int(np.clip(np.ceil(np.quantile(lengths, 0.99) / 32) * 32, _MIN_LENGTH, _MAX_LENGTH))
    elif max_length > limit:
        cautions.append(f"The encoder reads at most {limit} tokens, so --max-length {max_length} was lowered to that.")
    model.config.max_seq_length = min(max_length, limit)
    return Start(model, tokenizer, language, float((lengths > model.config.max_seq_length).mean()), cautions)
