import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_bert_blend.modeling.remote.truncation import keep_start_and_end

SEPARATOR = 3


def cut(rows, limit):
    width = max(map(len, rows))
    ids = torch.tensor([row + [0] * (width - len(row)) for row in rows])
    result = keep_start_and_end({"input_ids": ids, "attention_mask": (ids > 0).long()}, limit, SEPARATOR)
    return [row[mask.bool()].tolist() for row, mask in zip(result["input_ids"], result["attention_mask"], strict=True)]


def test_one_text_keeps_its_start_and_end():
    assert cut([[2, *range(10, 30), 3], [2, 10, 3]], 8) == [[2, 10, 11, 12, 27, 28, 29, 3], [2, 10, 3]]


def test_a_pair_shares_the_room():
    long_pair, short_second = [2, *range(10, 20), 3, *range(30, 40), 3], [2, *range(10, 30), 3, 30, 3]
    assert cut([long_pair, short_second], 8) == [[2, 10, 19, 3, 30, 31, 39, 3], [2, 10, 11, 28, 29, 3, 30, 3]]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=4), st.integers(8, 40))
def test_a_cut_row_is_full_keeps_its_marks_and_ignores_its_neighbours(sizes, limit):
    rows = [[2, *range(10, 10 + a), 3] + ([*range(50, 50 + b), 3] if b else []) for a, b in sizes]
    for row, kept in zip(rows, cut(rows, limit), strict=True):
        assert len(kept) == min(len(row), limit)
        assert kept[0] == 2 and kept.count(3) == row.count(3)
        assert [kept] == cut([row], limit)
