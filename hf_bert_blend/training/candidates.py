"""The encoders that are worth trying for each language."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..data.rows import Text, shown
from ..errors import BertBlendError
from ..modeling.tokenizer_files import tokenizer_of
from ..storage.downloads import encoder_source


class Candidate(NamedTuple):
    name: str
    megabytes: int = 0  # of its weights; 0 if they are the user's own choice
    only_for_best: bool = False
    adapts: bool = False  # a BERT whose masked-language training is worth carrying on
    is_favourite: bool = False  # the best on average from few rows, where cross-validation is mostly noise


# The first of each is the small default. Sentence encoders and masked-language models win on different tasks.
CANDIDATES = {
    "en": [
        Candidate("sentence-transformers/all-MiniLM-L6-v2", 91),
        Candidate("sentence-transformers/all-mpnet-base-v2", 438),
        Candidate("intfloat/e5-base-v2", 438, is_favourite=True),
        Candidate("FacebookAI/roberta-base", 499),
        Candidate("answerdotai/ModernBERT-base", 599, only_for_best=True),
        Candidate("intfloat/e5-large-v2", 1340, only_for_best=True),
    ],
    "zh": [
        Candidate("google-bert/bert-base-chinese", 412, adapts=True),
        Candidate("BAAI/bge-base-zh-v1.5", 409),
        Candidate("intfloat/multilingual-e5-base", 1110),
        Candidate("FacebookAI/xlm-roberta-base", 1120, only_for_best=True),
    ],
    "multilingual": [
        Candidate("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 471),
        Candidate("intfloat/multilingual-e5-base", 1110),
        Candidate("FacebookAI/xlm-roberta-base", 1120),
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
_ENGLISH = re.compile("the|of|and|to|is|it|my|you|that|for|with|this|have|not|was|what|how|can|are|i")
_OTHER_LATIN = re.compile(
    "el|la|los|las|que|de|y|en|por|una|mi|con|para|le|les|des|est|et|une|je|pas|der|und|ich|ist|nicht|das|ein|mein|il|"
    "che|di|non|sono|um|meu|het|een|ik|niet|yang|dan|tidak|saya|och|att|jag|nie|bir"
)


def language_of(texts: Sequence[Text]) -> str:
    """A key of `CANDIDATES`, from the script and the commonest words."""
    joined = " ".join(shown(text, 500) for text in texts).lower()
    han = len(re.findall(r"[\u3400-\u9fff]", joined))
    words = re.findall(r"[^\W\d_\u3400-\u9fff]+", joined)
    foreign = sum(not word.isascii() or bool(_OTHER_LATIN.fullmatch(word)) for word in words)
    if han > len(words) and foreign < 0.05 * han:
        return "zh"
    english = sum(bool(_ENGLISH.fullmatch(word)) for word in words)
    return "en" if han + foreign <= max(0.02 * len(words), 0.25 * english) else "multilingual"


def language_to_try(texts: Sequence[Text]) -> str:
    """`language_of`, checked by the English tokenizer. Jargon and terse foreign text look alike, and are "unsure"."""
    if (language := language_of(texts)) != "en":
        return language
    try:
        tokenizer = tokenizer_of(encoder_source(small_encoder("en")))
    except BertBlendError:  # loading the encoder will say why
        return language
    words = [word for text in texts for word in set(re.findall(r"[^\W\d_]{3,}", shown(text, 500).lower()))]
    if tokenizer is None or not words:
        return language
    split = sum(len(ids) > 1 for ids in tokenizer(words, add_special_tokens=False)["input_ids"])
    return "unsure" if split > _MOST_SPLIT * len(words) else language


def small_encoder(language: str) -> str:
    """The language's quickest candidate."""
    return candidates_for(language, "normal")[0].name


def sentence_encoder(language: str, effort: str) -> str:
    """One that puts a label's name near its texts, which a masked-language model does not."""
    return CANDIDATES["en"][effort != "quick"].name if language == "en" else small_encoder("multilingual")


def candidates_for(language: str, effort: str) -> list[Candidate]:
    """Those that encoder selection tries at this effort."""
    pool = CANDIDATES["multilingual"] + CANDIDATES["en"] if language == "unsure" else CANDIDATES[language]
    return [candidate for candidate in pool if effort == "best" or not candidate.only_for_best]
