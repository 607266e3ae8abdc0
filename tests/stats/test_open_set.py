"""The boundary between the labels and the texts that fit none."""

import numpy as np
import pytest

from hf_bert_blend.stats.open_set import fit_boundary, share_of_others


def test_random_rows_tell_how_common_such_texts_are_and_added_examples_do_not():
    is_other = np.arange(200) % 25 == 0
    assert share_of_others(is_other, np.arange(200) < 98) == pytest.approx(0.05)
    assert share_of_others(is_other, np.zeros(200, bool)) > 0.45


def test_where_they_are_shown_to_be_rare_fewer_ordinary_texts_are_taken_for_them():
    generator = np.random.default_rng(0)
    targets = np.where(np.arange(200) % 25 == 0, 3, np.arange(200) % 3)
    is_other = targets == 3
    logits = 4 * np.eye(4)[targets, :3] + generator.normal(size=(200, 3))
    novelty = generator.normal(is_other, 0.4)
    rare, unknown = (fit_boundary(logits, novelty, targets, True, share) for share in (0.05, None))
    taken = [boundary.log_odds(np.pad(logits, ((0, 0), (0, 1))), novelty) > 0 for boundary in (rare, unknown)]
    assert taken[0][~is_other].sum() < taken[1][~is_other].sum() / 2 and taken[0][is_other].mean() > 0.7
