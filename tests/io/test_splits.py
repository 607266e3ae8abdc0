from itertools import combinations

import pytest

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.io.splits import check_learnable, split_rows

from ..tiny import tickets


def split(rows, validation=None, test=None):
    others = (None if part is None else read_dataset(part) for part in (validation, test))
    return split_rows(read_dataset(rows).without_repeats(), *others, seed=0)


def test_no_text_is_in_two_of_our_splits():
    rows = tickets(2000)
    splits = split(rows + [{**row, "text": row["text"].upper()} for row in rows])
    assert splits.sizes() == {"train": 1564, "tuning": 40, "certifying": 95, "test": 300}  # less a near-duplicate
    parts = [{text.lower() for text in getattr(splits, name).texts()} for name in splits.sizes()]
    assert all(not first & second for first, second in combinations(parts, 2))


def test_a_leak_in_the_users_splits_is_counted():
    rows = tickets(100)
    splits = split(rows[:50], validation=rows[45:80], test=rows[:7] + rows[90:])
    assert len(splits.tuning) + len(splits.certifying) == 30
    assert [caution.text.split()[0] for caution in splits.cautions] == ["5", "7"]


def test_every_label_keeps_a_training_row():
    rows = [{"text": f"text {index}", "label": f"l{index if index < 11 else 11 + index % 60}"} for index in range(200)]
    splits = split(rows)
    assert len(splits.train.label_counts()) == 71 and len(splits.test) == 30


def test_a_few_rows_all_train():
    assert split(tickets(6)).sizes() == {"train": 6, "tuning": 0, "certifying": 0, "test": 0}


def test_one_class_is_refused():
    with pytest.raises(BertBlendError, match="only one label, 'billing'"):
        check_learnable(read_dataset(tickets(30)[::3]))
