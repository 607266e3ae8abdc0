"""With a handful of rows, the labels' names and a prior over the encoders stand in for the rows that are missing."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from hf_bert_blend import FitSettings, Recipe, TextClassifier, fit, read_dataset
from hf_bert_blend.auto.label_graph import diffuse, graph_weight, mixed_with_diffusion, transition_matrix
from hf_bert_blend.auto.label_names import names_as_texts, names_member
from hf_bert_blend.auto.self_training import self_train
from hf_bert_blend.training.linear_probe import fit_probe
from hf_bert_blend.training.objectives import MultiLabel, SingleLabel
from hf_bert_blend.training.targets import Targets

from .. import seams, tiny


def noisy_clusters(seed, count=4, noise=3):
    """Each label's centre, as its name's features, and 1,000 rows' features and labels."""
    generator = torch.Generator().manual_seed(seed)
    centres, labels = torch.zeros(count, 2, 2, 64), torch.arange(1000) % count
    centres[:, -1, 1] = torch.randn(count, 64, generator=generator)
    layers = centres[labels] + noise * torch.randn(1000, 2, 2, 64, generator=generator)
    return centres, layers.half(), labels


def probe_of(layers, names, targets, objective):
    members = {} if names is None else {"names": names_member(layers[:, -1, 1], names, objective)}
    return fit_probe(layers.float(), targets, objective, members, examples=names)


def accuracy(probe, layers, labels):
    return float((probe(layers[100:].float()).argmax(1) == labels[100:]).float().mean())


def test_names_that_mean_something_help_and_misleading_ones_are_ignored():
    scores = []
    for seed in range(5):
        centres, layers, labels = noisy_clusters(seed)
        targets = Targets.of(torch.eye(4)[labels[:24]])
        probes = [probe_of(layers[:24], names, targets, SingleLabel()) for names in (None, centres, centres.roll(1, 0))]
        scores.append([accuracy(probe, layers, labels) for probe in probes])
    without, apt, misleading = np.mean(scores, 0)
    assert apt > without + 0.15 and misleading > without - 0.02


def test_a_name_counts_as_a_row_of_its_label():
    centres, layers, labels = noisy_clusters(0, count=30, noise=1.5)
    targets = Targets.of(torch.eye(30)[labels[:90]])
    without, apt, misleading = (
        accuracy(fit_probe(layers[:90].float(), targets, SingleLabel(), examples=names), layers, labels)
        for names in (None, centres, centres.roll(1, 0))
    )
    assert apt > without + 0.03 and misleading > without - 0.02


def test_with_several_labels_a_text_names_find_one_that_few_rows_have():
    centres, _, _ = noisy_clusters(0, count=8)
    generator = torch.Generator().manual_seed(1)
    flags = (torch.rand(1400, 8, generator=generator) < 0.25).float()
    flags[2:400, 0] = 0
    flags[:2, 0] = 1
    layers = (torch.tensordot(flags, centres, 1) + 2 * torch.randn(1400, 2, 2, 64, generator=generator)).half()
    probes = [probe_of(layers[:400], names, Targets.of(flags[:400]), MultiLabel()) for names in (None, centres)]
    without, named = (roc_auc_score(flags[400:, 0], probe(layers[400:].float())[:, 0]) for probe in probes)
    assert 1 - named < 0.7 * (1 - without)


@pytest.mark.parametrize(("rows", "leader"), [(4, 3), (200, 0)])
def test_the_top_layers_mean_leads_until_the_rows_show_another(rows, leader):
    _, layers, labels = noisy_clusters(0, count=2)
    lowest_cls_knows = layers.flip(1, 2)[:rows].float()
    probe = fit_probe(lowest_cls_knows, Targets.of(torch.eye(2)[labels[:rows]]), SingleLabel())
    assert probe.block_weights.argmax() == leader


def test_a_few_unlabelled_rows_do_not_make_the_probe_forget_the_names():
    centres, layers, labels = noisy_clusters(0)
    targets = Targets.of(torch.eye(4)[labels[:24]])
    probe = probe_of(layers[:24], centres, targets, SingleLabel())
    taught = self_train(probe, layers[:50], probe(layers[:50].float()), targets, uses_graph=False)
    torch.testing.assert_close(taught(layers[100:].float()), probe(layers[100:].float()), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["card_lost", "RefundLate"], {"card lost", "Refund Late"}),
        (["好", "坏"], {"好", "坏"}),
        (["card_lost", "refund", "w2"], {"card lost", "refund", "w2"}),
        (["refund", "w2"], set()),
        (["class_1", "class_2", "class_3", "0"], set()),
        (["0", "1"], set()),
        (["LABEL_0", "LABEL_1"], set()),
    ],
)
def test_names_are_read_as_words_and_codes_are_not(names, expected):
    rows = read_dataset([row | {"label": names[at % len(names)]} for at, row in enumerate(tiny.tickets(8))])
    assert set(names_as_texts(rows)) == expected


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

    assert right(Recipe()) > right(Recipe(label_names=False)) + 3


def test_the_favourite_is_shipped_until_the_rows_overturn_it(tmp_path, monkeypatch):
    narrow, wide = (tiny.save_encoder(tmp_path / str(size), hidden_size=size) for size in (4, 64))
    seams.offer(monkeypatch, wide, narrow, favourite=narrow)
    assert [fit(tiny.tickets(count), FitSettings(epochs=0)).model.config.hidden_size for count in (6, 90)] == [4, 64]


def moved_layers(fitted, encoder):
    return tiny.moved_layers(fitted.model, encoder)


@pytest.mark.parametrize("unlabelled", [0, 80])
def test_a_handful_of_rows_tunes_only_the_upper_layers(only_candidate, unlabelled, trainings):
    rows = tiny.tickets(36 + unlabelled)
    fitted = fit(rows[:36], FitSettings(recipe=Recipe(cues=0)), unlabelled=[row["text"] for row in rows[36:]])
    assert moved_layers(fitted, only_candidate) == {"2", "3"}
    assert [(len(run.train_dataset), run.state.global_step) for run in trainings] == [(36, 18)]
    assert all(weight.requires_grad for weight in fitted.model.parameters())
    assert bool(fitted.results()["unlabelled"]["used"]) == bool(unlabelled)


def test_settings_that_are_given_are_followed(only_candidate):
    assert moved_layers(fit(tiny.tickets(12), FitSettings(epochs=2)), only_candidate) > {"embeddings", "0", "3"}
    assert not moved_layers(fit(tiny.tickets(36), FitSettings(epochs=0)), only_candidate)


def test_with_too_few_rows_to_check_fine_tuning_the_encoder_stays_frozen(only_candidate):
    assert not moved_layers(fit(tiny.tickets(29)), only_candidate)


def test_the_copies_that_only_judge_a_model_are_tuned_as_it_was(only_candidate, trainings, monkeypatch):
    seams.keep_copies(monkeypatch)
    rows = tiny.tickets(140)
    classifier = TextClassifier(effort="best", recipe=Recipe(cues=0))
    results = classifier.fit(rows[:60], unlabelled=[row["text"] for row in rows[60:]]).results_
    assert [moved_layers(run, only_candidate) for run in trainings] == [{"2", "3"}] * (1 + 5)
    assert results["fine_tuning"]["rows"] == 60


def test_diffusion_gives_a_label_with_one_row_its_own_cluster_beside_one_with_many():
    generator = torch.Generator().manual_seed(0)
    truth = torch.tensor([0] * 9 + [1, 2] + [0, 1, 2] * 40)
    centres = torch.tensor([[1.0, 0, 0], [1, 0.45, 0], [0, 0, 1]])
    vectors = centres[truth] + 0.12 * torch.randn(len(truth), 3, generator=generator)
    seeds = torch.eye(3)[truth] * (torch.arange(len(truth)) < 11)[:, None]
    shares = mixed_with_diffusion(seeds, diffuse(transition_matrix(vectors), seeds), seeds.sum(0), weight=1)
    assert (shares.argmax(1) == truth)[truth == 1].float().mean() > 0.85
    assert graph_weight(torch.full((60,), 3.0)) > 0.7 > 0.2 > graph_weight(torch.tensor([200.0] + [3] * 59))


def test_self_training_keeps_a_label_that_only_the_teacher_knows():
    centres, layers, labels = noisy_clusters(0, count=50, noise=0.5)
    layers[labels == 0] += (0.6 * (centres[1] - centres[0])).half()  # near enough for the graph to join the two
    order = labels.eq(0).argsort(stable=True)
    layers, labels = layers[order], labels[order]
    teacher = fit_probe(layers.float(), Targets.of(torch.eye(50)[labels]), SingleLabel())
    taught = self_train(teacher, layers, teacher(layers.float()), Targets.of(torch.eye(50)[labels[:98]]), True)
    assert (taught(layers[labels == 0].float()).argmax(1) == 0).float().mean() > 0.8


def test_one_row_a_label_gives_modest_scores_and_no_trust_in_names():
    centres, layers, labels = noisy_clusters(0)
    targets = Targets.of(torch.eye(4)[labels[:4]])
    plain, misled = (probe_of(layers[:4], names, targets, SingleLabel()) for names in (None, centres.roll(1, 0)))
    torch.testing.assert_close(misled(layers.float()), plain(layers.float()), atol=0.02, rtol=0)
    assert plain(layers[4:].float()).softmax(1).amax(1).mean() < 0.7


def test_rows_that_cross_validation_cannot_foretell_are_still_learnt():
    for seed in range(16):
        centres, layers, labels = noisy_clusters(seed, count=2, noise=30)
        probe = probe_of(layers[:8], centres.roll(1, 0), Targets.of(torch.eye(2)[labels[:8]]), SingleLabel())
        assert (probe(layers[:8].float()).argmax(1) == labels[:8]).float().mean() > 0.5
