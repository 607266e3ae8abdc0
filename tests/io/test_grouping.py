"""Near-duplicates, the user's groups, and the folds that keep them together."""

import random
import string

import numpy as np
import pytest

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.io.grouping import grouped, near_duplicates
from hf_bert_blend.io.splits import folds_of, split_validation

from .. import tiny

ALPHABETS = {
    "latin": (string.ascii_lowercase, " "),
    "cyrillic": ("абвгдежзиклмнопрстуфхцчшыэюя", " "),
    "hindi": (["का", "कि", "मे", "रो", "सु", "ती", "ना", "पू", "लै", "दो"], " "),
    "chinese": ([chr(0x4E00 + index) for index in range(800)], ""),
    "thai": ("กขคงจฉชซญดตถทนบปผพฟมยรลวสหอ", ""),
}
DISCLAIMER = (
    " This message is confidential and meant only for the person it is addressed to. If it reached you by mistake, "
    "please tell the sender and delete every copy, as any other use of what it says is strictly forbidden by law."
)


def messages(count, script="latin", seed=0):
    generator = random.Random(seed)
    letters, space = ALPHABETS[script]
    words = ["".join(generator.choices(letters, k=2 if script == "chinese" else 4)) for _ in range(600)]
    return [space.join(generator.choices(words, k=10)) for _ in range(count)], words


def rows_of(texts, labels=None):
    return read_dataset([{"text": t, "label": (labels or "ab" * len(texts))[i]} for i, t in enumerate(texts)])


@pytest.mark.parametrize("script", ALPHABETS)
def test_a_message_with_another_name_and_number_joins_its_family_in_any_script(script):
    texts, words = messages(200, script)
    generator = random.Random(1)
    origins = [*range(200), *list(range(30)) * 3]
    signed = [f"{texts[at]} #{generator.randrange(10**6)}, {generator.choice(words)}" for at in origins]
    families = near_duplicates(rows_of(signed))
    assert (families == families[origins]).all()
    assert len(set(families)) == 200


def test_a_disclaimer_that_many_share_ties_none_together():
    texts = [text + DISCLAIMER * (index % 5 < 2) for index, text in enumerate(messages(400)[0])]
    assert len(set(near_duplicates(rows_of(texts)))) >= 395


def test_families_and_the_users_groups_both_stay_in_one_fold(tmp_path):
    texts = messages(60)[0]
    rows = [{"who": f"c{i // 3}", "text": text, "label": "ab"[i % 2]} for i, text in enumerate(texts)]
    rows.append({"who": "c19", "text": f"{texts[0]} 4711", "label": "a"})
    later = [{"who": "c5", "text": "written again a week on", "label": "b"}]
    files = [tiny.write_csv(tmp_path / f"{name}.csv", part) for name, part in (("1", rows), ("2", later))]
    found, repeats, _ = grouped(read_dataset(files, group="who"))
    folds = folds_of(found, 5, 0)
    assert (repeats, len(set(found.groups))) == (1, 19)
    assert len({*folds[:3], *folds[57:61]}) == len({*folds[15:18], folds[61]}) == 1
    with pytest.raises(BertBlendError, match="no column 'customer'"):
        read_dataset(files, group="customer")


def test_the_user_is_told_where_near_duplicates_tie_many_groups_together():
    texts = messages(60)[0]
    rows = [{"who": f"c{i}", "text": text, "label": "ab"[i % 2]} for i, text in enumerate(texts)]
    rows += [{"who": f"c{i + 1}", "text": f"{texts[i]} 4711", "label": "ab"[i % 2]} for i in range(10)]
    cautions = grouped(read_dataset(rows, group="who"))[2]
    assert "tie your 60 groups together into 50, of which one has 21 rows" in cautions[-1].text


def test_a_label_that_is_one_form_is_not_held_out_whole_and_the_user_is_told():
    texts = messages(60)[0] + [f"Your parcel {number} has left our depot" for number in range(20)]
    found, repeats, cautions = grouped(rows_of(texts, ["a", "b"] * 30 + ["notice"] * 20))
    assert (repeats, len(set(found.groups))) == (19, 80)
    assert "20 rows are variations of only 1 message(s), labelled 'notice'" in cautions[-1].text


def test_a_family_gives_one_row_to_certify_with():
    texts = [f"{text} {copy}" for text in messages(120)[0] for copy in range(3)]
    tuning, certifying = split_validation(rows_of(texts))
    assert len(np.unique([text[:-2] for text in tuning.texts() + certifying.texts()])) == 120
    assert len(tuning) + len(certifying) == 120
