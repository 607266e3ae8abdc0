"""The search for new topics, on embeddings that are drawn around known centres."""

import numpy as np
import pytest

from hf_bert_blend.stats.new_topics import Sample, find_topics, topic_of

LABELS = 12
CENTRES = np.random.default_rng(0).normal(size=(LABELS + 1, 48))


def sample(generator, topics, spread=0.8):
    """The last centre is a topic that the model lacks. Also gives how sure the model is of each row."""
    embeddings = CENTRES[topics] + spread * generator.normal(size=(len(topics), 48))
    likeness = embeddings @ CENTRES[:LABELS].T
    texts = [" ".join("".join(generator.choice(list("abcdefgh"), 3)) for _ in range(6)) for _ in topics]
    return Sample(texts, embeddings, likeness.argmax(1)), np.diff(np.sort(likeness)[:, -2:])[:, 0]


def week(generator, extra=0, label=LABELS):
    return sample(generator, np.append(np.full(extra, label), generator.integers(LABELS, size=1000 - extra)))


@pytest.mark.parametrize("size", [40, 80, 250, 1000])
def test_a_new_topic_is_found_whole_and_pure_whatever_its_size(size):
    generator = np.random.default_rng(size)
    now, certainty = week(generator, size)
    found = topic_of(find_topics(now, week(generator)[0], certainty), now.embeddings)
    assert (found[:size] == 0).mean() > 0.9 and (found[size:] >= 0).sum() <= 4


@pytest.mark.parametrize("extra", [0, 300], ids=["quiet", "a label grows"])
@pytest.mark.slow
def test_with_nothing_new_alarms_are_rare(extra):
    generator = np.random.default_rng(0)
    weeks = (week(generator, extra, 0) for _ in range(40))
    assert sum(bool(find_topics(now, week(generator)[0], certainty)) for now, certainty in weeks) <= 2


def test_resends_of_a_message_are_no_crowd():
    generator = np.random.default_rng(0)
    now, certainty = week(generator)
    rows = np.append(np.arange(600), np.repeat(np.argsort(certainty)[:25], 18))
    now = now.select(rows)
    now = now._replace(texts=[f"{text} order {number}" for number, text in enumerate(now.texts)])
    earlier = sample(generator, generator.integers(LABELS, size=3000))[0]
    assert not find_topics(now, earlier, certainty[rows])
    assert find_topics(now._replace(texts=sample(generator, rows % LABELS)[0].texts), earlier, certainty[rows])


def test_beside_memorised_rows_a_topic_needs_words_of_its_own():
    generator = np.random.default_rng(0)
    now, certainty = week(generator, 60)
    earlier = week(generator)[0]
    assert not find_topics(now, earlier, certainty, is_memorised=True)
    worded = now._replace(texts=[text + " solar panel" * (row < 60) for row, text in enumerate(now.texts)])
    assert len(find_topics(worded, earlier, certainty, is_memorised=True)) == 1
