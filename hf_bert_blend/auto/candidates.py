"""The encoders that are worth trying for each language."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..base.errors import BertBlendError
from ..base.texts import Text, shown
from ..io.hub.downloads import encoder_source, needs_download
from ..modeling.tokenizer_files import tokenizer_of


class Candidate(NamedTuple):
    name: str
    megabytes: int = 0  # of its weights; 0 if they are the user's own choice
    only_for_best: bool = False
    is_favourite: bool = False  # among the best on average from few rows, where cross-validation is mostly noise
    is_masked_lm: bool = False  # and so was never trained to put texts of one meaning together


# The first of each is the small default. Sentence encoders and masked-language models win on different tasks.
CANDIDATES = {
    "en": [
        Candidate("sentence-transformers/all-MiniLM-L6-v2", 91),
        Candidate("sentence-transformers/all-mpnet-base-v2", 438),
        Candidate("intfloat/e5-base-v2", 438, is_favourite=True),
        Candidate("FacebookAI/roberta-base", 499, is_masked_lm=True),
        Candidate("answerdotai/ModernBERT-base", 599, only_for_best=True, is_masked_lm=True),
        Candidate("Alibaba-NLP/gte-modernbert-base", 596, only_for_best=True),
        Candidate("intfloat/e5-large-v2", 1340, only_for_best=True),
    ],
    "zh": [
        Candidate("google-bert/bert-base-chinese", 412, is_masked_lm=True),
        Candidate("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 471, is_favourite=True),
        Candidate("BAAI/bge-base-zh-v1.5", 409, is_favourite=True),
        Candidate("intfloat/multilingual-e5-base", 1110),
        Candidate("FacebookAI/xlm-roberta-base", 1120, only_for_best=True, is_masked_lm=True),
        Candidate("hfl/chinese-roberta-wwm-ext", 412, only_for_best=True, is_masked_lm=True),
    ],
    "multilingual": [
        Candidate("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 471),
        Candidate("intfloat/multilingual-e5-base", 1110),
        Candidate("FacebookAI/xlm-roberta-base", 1120, is_masked_lm=True),
        Candidate("jhu-clsp/mmBERT-base", 1230, only_for_best=True, is_masked_lm=True),
        Candidate("intfloat/multilingual-e5-large", 2240, only_for_best=True),
    ],
}
LANGUAGE_NAMES = {
    "en": "English",
    "zh": "Chinese",
    "multilingual": "neither all English nor all Chinese",
    "unsure": "full of words that an English encoder lacks",
}
# Of their words, the English tokenizer splits 3 to 21% in English sets, and 68% or more in German and Hinglish ones.
_MOST_SPLIT = 0.35
# It splits over half the words of at most 3% of an English set's texts, and of nine in ten German ones.
_MOST_FOREIGN_TEXTS = 0.08
_MOST_OTHER_SCRIPT = 0.03
_MOST_EMOJI = 0.4  # for each word


def script_of(texts: Sequence[Text]) -> str:
    """Return a key of `CANDIDATES`, judging by the letters alone. Any text in plain Latin passes for English."""
    joined = " ".join(shown(text, 500) for text in texts)
    han = len(re.findall(r"[\u3400-\u9fff]", joined))
    words = re.findall(r"[^\W\d_\u3400-\u9fff]+", joined)
    others = sum(not word.isascii() for word in words)
    if han > len(words) and others < 0.05 * han:
        return "zh"
    # The English encoders know no emoji, which matters only where those carry the meaning.
    has_words = len(re.findall(r"[\u2600-\u27bf\U0001f000-\U0001faff]", joined)) <= _MOST_EMOJI * len(words)
    return "en" if has_words and han + others <= _MOST_OTHER_SCRIPT * len(words) else "multilingual"


def language_of(texts: Sequence[Text], may_download: bool = True) -> str:
    """Check `script_of` with the English tokenizer. Jargon and foreign text look alike to it, and give "unsure"."""
    english = small_encoder("en")
    if (language := script_of(texts)) != "en" or (not may_download and needs_download(english)):
        return language
    try:
        tokenizer = tokenizer_of(encoder_source(english))
    except BertBlendError:  # loading the encoder will say why
        return language
    words = [list(set(re.findall(r"[^\W\d_]{3,}", shown(text, 500).lower()))) for text in texts]
    if tokenizer is None or not any(words):
        return language
    split = [[len(ids) > 1 for ids in tokenizer(own, add_special_tokens=False)["input_ids"]] for own in words if own]
    is_terse = sum(map(sum, split)) > _MOST_SPLIT * sum(map(len, split))
    is_mixed = sum(2 * sum(own) > len(own) >= 3 for own in split) > _MOST_FOREIGN_TEXTS * len(split)
    return "unsure" if is_terse or is_mixed else language


def small_encoder(language: str) -> str:
    """Return the language's quickest candidate."""
    return candidates_for(language, "normal")[0].name


def sentence_encoder(language: str, effort: str) -> str:
    """Return an encoder that puts a label's name near its texts, which a masked-language model does not."""
    return CANDIDATES["en"][effort != "quick"].name if language == "en" else small_encoder("multilingual")


def candidates_for(language: str, effort: str) -> list[Candidate]:
    """Return the encoders that selection tries at this effort."""
    pool = CANDIDATES["multilingual"] + CANDIDATES["en"] if language == "unsure" else CANDIDATES[language]
    return [candidate for candidate in pool if effort == "best" or not candidate.only_for_best]
