import random

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from hf_bert_blend.inference.tokens import TextEncoder
from hf_bert_blend.inference.word_pieces import WordPieces

from .. import seams

WORDS = ["re", "refund", "Refund", "a", "A", "1", "parcel", "a" * 8, "a" * 9, "a" * 16, "a" * 17, "é", "好", "䷀", "ᄒ"]
PIECES = [
    *WORDS,
    *(
        "fund",
        "s",
        "z",
        "PARCEL",
        "réfund",
        "坏",
        "龥",
        "ΟΔΟΣ",
        "İ",
        "ﬁ",
        "😀",
        "カ",
        "한",
        "\u3400",
        "\u4000",
        "a" * 120,
    ),
    *("[SEP]", "[sep]", "##s", "\0", "\t", "\n", "\r", "\xa0", "\u3000", "\x1c", "\x85", "\u200b", "\u0301", "\ufffd"),
    *"?'.，[]_/<-$" + " " * 15,
]


@pytest.fixture
def bert():
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    tokens = [*special, *WORDS, *(f"##{word}" for word in [*WORDS, "s", "fund", "ᅡ", "ᆫ"]), *"?'，[]_#"]
    found = Tokenizer(models.WordPiece({token: id_ for id_, token in enumerate(tokens)}, unk_token="[UNK]"))
    found.normalizer = normalizers.BertNormalizer()
    found.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    found.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    found.add_special_tokens(special)
    return found


@pytest.mark.parametrize("options", [{}, {"lowercase": False}, {"strip_accents": False}, {"clean_text": False}])
@pytest.mark.parametrize("slot_bits", [2, 17])  # with 2, every token collides
def test_it_gives_what_the_tokenizer_does(options, slot_bits, bert, monkeypatch):
    seams.change(monkeypatch, "share of unusual words", 1)
    seams.change(monkeypatch, "bits of a hash slot", slot_bits)
    bert.normalizer = normalizers.BertNormalizer(**options)
    words, generator = WordPieces.of(bert), random.Random(0)
    batches = [["".join(generator.choices(PIECES, k=generator.randrange(12))) for _ in range(50)] for _ in range(40)]
    for texts in [*batches, [""], ["a"], ["好"]]:
        flat, lengths = words(texts)
        rows = [row.tolist() for row in np.split(flat, lengths.cumsum()[:-1])]
        assert rows == [row.ids for row in bert.encode_batch(texts)]


@pytest.mark.parametrize(
    "change",
    [
        lambda bert: bert.add_tokens(["new york"]),
        lambda bert: bert.add_tokens(["好坏"]),
        lambda bert: setattr(bert, "pre_tokenizer", pre_tokenizers.ByteLevel()),
        lambda bert: setattr(bert, "normalizer", normalizers.BertNormalizer(handle_chinese_chars=False)),
    ],
)
def test_a_tokenizer_whose_tokens_may_span_words_is_left_to_itself(change, bert):
    change(bert)
    assert WordPieces.of(bert) is None


def test_texts_of_unusual_words_are_left_to_the_tokenizer(bert):
    texts = ["οδος refunds"] * 60
    assert WordPieces.of(bert)(texts) is None
    assert [row.tolist() for row in TextEncoder(bert, 0, True, 64).ids(texts)] == [bert.encode(texts[0]).ids] * 60


def test_many_texts_are_cut_as_one_is_by_a_tokenizer_that_cuts(bert):
    encoder = TextEncoder(bert, 0, True, 64)
    bert.enable_truncation(5)
    assert {len(row) for row in encoder.ids(["a " * 20] * 60)} == {5}
