import random

import numpy as np
import pytest
from tokenizers import Tokenizer, normalizers, pre_tokenizers

from hf_bert_blend.inference import word_pieces
from hf_bert_blend.inference.tokens import TextEncoder
from hf_bert_blend.inference.word_pieces import WordPieces

PIECES = [
    *(
        "refund",
        "Refund",
        "PARCEL",
        "réfund",
        "好",
        "坏",
        "ΟΔΟΣ",
        "İ",
        "ﬁ",
        "😀",
        "カ",
        "\u3400",
        "a" * 120,
        "[SEP]",
        "##s",
    ),
    *(
        " ",
        " ",
        "  ",
        "\t",
        "\n",
        "\r",
        "\xa0",
        "\u3000",
        "\x1c",
        "\x85",
        "A1",
        "\u200b",
        "\u0301",
        "\ufffd",
        *"?'.，[]",
    ),
]


@pytest.fixture
def bert(tokenizer):
    return Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())


@pytest.mark.parametrize("lowercase", [True, False])
def test_it_gives_what_the_tokenizer_does_and_its_memory_is_bounded(lowercase, bert, monkeypatch):
    monkeypatch.setattr(word_pieces, "_MOST_WORDS", 300)
    bert.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    words, generator = WordPieces.of(bert), random.Random(0)
    for _ in range(40):
        texts = ["".join(generator.choices(PIECES, k=generator.randrange(12))) for _ in range(50)]
        flat, lengths = words(texts)
        assert [row.tolist() for row in np.split(flat, lengths.cumsum()[:-1])] == [
            r.ids for r in bert.encode_batch(texts)
        ]
        assert len(words._known) < 500 and max(map(len, words._known)) <= 40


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


def test_a_text_that_holds_the_end_mark_is_left_to_the_tokenizer(bert):
    texts = ["re\0fund \0 my", "parcel"]
    assert [row.tolist() for row in TextEncoder(bert, 0, True, 64).ids(texts)] == [
        r.ids for r in bert.encode_batch(texts)
    ]
