"""With a handful of rows, the labels' names and a prior over the encoders stand in for the rows that are missing."""

import numpy as np
import pytest
import torch

from hf_bert_blend import FitSettings, Recipe, fit, read_dataset
from hf_bert_blend.training import candidates
from hf_bert_blend.training.candidates import Candidate
from hf_bert_blend.training.encoder_selection import probe_of
from hf_bert_blend.training.name_prior import names_as_texts
from hf_bert_blend.training.objectives import SingleLabel
from hf_bert_blend.training.probe_data import ProbeData
from hf_bert_blend.training.self_training import self_train
from hf_bert_blend.training.targets import Targets

from .. import tiny


def noisy_clusters(seed):
    """Each label's centre, and 1,000 rows' features and labels."""
    generator = torch.Generator().manual_seed(seed)
    centres, labels = torch.randn(4, 64, generator=generator), torch.arange(1000) % 4
    layers = 3 * torch.randn(1000, 2, 2, 64, generator=generator)
    layers[:, -1, 1] += centres[labels]
    return centres, layers.half(), labels


def accuracy(probe, layers, labels):
    return float((probe(layers[100:].float()).argmax(1) == labels[100:]).float().mean())


def test_names_that_mean_something_help_and_misleading_ones_are_ignored():
    scores = []
    for seed in range(5):
        centres, layers, labels = noisy_clusters(seed)
        targets = Targets.of(torch.eye(4)[labels[:24]])
        probes = [
            probe_of(layers[:24], names, None, targets, SingleLabel()) for names in (None, centres, centres.roll(1, 0))
        ]
        scores.append([accuracy(probe, layers, labels) for probe in probes])
    without, apt, misleading = np.mean(scores, 0)
    assert apt > without + 0.15 and misleading > without - 0.02


def test_a_few_unlabelled_rows_do_not_make_the_probe_forget_the_names():
    centres, layers, labels = noisy_clusters(0)
    targets = Targets.of(torch.eye(4)[labels[:24]])
    probe = probe_of(layers[:24], centres, None, targets, SingleLabel())
    taught = self_train(probe, layers[:50], probe(layers[:50].float()), targets, is_exclusive=False)
    torch.testing.assert_close(taught(layers[100:].float()), probe(layers[100:].float()), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["card_lost", "RefundLate"], {"card lost", "Refund Late"}),
        (["好", "坏"], {"好", "坏"}),
        (["0", "1"], set()),
        (["LABEL_0", "LABEL_1"], set()),
    ],
)
def test_names_are_read_as_words_and_codes_are_not(names, expected):
    rows = read_dataset([row | {"label": names[at % 2]} for at, row in enumerate(tiny.tickets(8))])
    assert set(names_as_texts(ProbeData(rows, 0))) == expected


def test_a_real_encoder_learns_from_the_names_what_its_rows_lack():
    names = {"anger": "furious livid enraged irritated", "joy": "delighted cheerful thrilled glad"}
    names |= {"fear": "terrified scared frightened afraid", "sadness": "miserable heartbroken gloomy tearful"}
    frames = ["the train was late and I am {}", "{} about the exam", "my sister sounded {} today", "so {} right now"]
    rows = [
        {"text": frames[(at + turn) % 4].format(words.split()[turn]), "label": name}
        for at, (name, words) in enumerate(names.items())
        for turn in range(2)
    ]
    unseen = [(frame.format(word), name) for name in names for word in names[name].split()[2:] for frame in frames]

    def right(recipe):
        settings = FitSettings(encoder="sentence-transformers/all-MiniLM-L6-v2", epochs=0, recipe=recipe)
        found = fit(rows, settings).predictor()([text for text, _ in unseen])
        return sum(answer["label"] == name for answer, (_, name) in zip(found, unseen, strict=True))

    assert right(Recipe()) > right(Recipe(names_to_rows=0)) + 3


def test_the_favourite_is_shipped_until_the_rows_overturn_it(tmp_path, monkeypatch):
    narrow, wide = (tiny.save_encoder(tmp_path / str(size), hidden_size=size) for size in (4, 64))
    monkeypatch.setitem(candidates.CANDIDATES, "en", [Candidate(wide, 1), Candidate(narrow, 1, is_favourite=True)])
    shipped = [fit(tiny.tickets(count), FitSettings(epochs=0)).source for count in (6, 90)]
    assert shipped == [narrow, wide]
