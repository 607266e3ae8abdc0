import json
import pickle
import re
import shutil

import numpy as np
import pytest

from hf_bert_blend import BertBlendError, Predictor, calibrate, evaluate, export, train
from hf_bert_blend.base.tasks import task_of
from hf_bert_blend.exporting.exit_thresholds import ExitLogits, best_guess, margins, shallowest
from hf_bert_blend.exporting.lean_graph import Exit, write_lean_onnx
from hf_bert_blend.inference.backends import OnnxBackend
from hf_bert_blend.inference.bert_weights import Affine
from hf_bert_blend.io.storage.folder import model_files
from hf_bert_blend.stats.out_of_distribution import standardised

from .. import seams
from ..tiny import (
    CUES,
    lively_model,
    out_of_fold,
    priced_pairs,
    python,
    ruin_rounding,
    save_encoder,
    slow,
    tagged_tickets,
    tickets,
)

TEXTS = [row["text"] for row in tickets(40, seed=9)]
ODD = ["refund", "a [PAD] in it", "please help " * 300 + "password locked", ("hello", "why is my parcel late")]


@pytest.mark.parametrize(
    ("kind", "fields"), [slow("bert", {}), ("roberta", CUES), slow("xlm-roberta", {}), slow("mpnet", {})]
)
def test_the_lean_graph_is_the_model(kind, fields, tokenizer, tmp_path):
    model = lively_model(tmp_path / "e", kind, **fields)
    original = Predictor.from_model(model, tokenizer)
    write_lean_onnx(model, original, tmp_path / "lean.onnx")
    backend, names = OnnxBackend(tmp_path / "lean.onnx"), ["logits", "embeddings", "layer_shares"]
    backend.spare_tokens, backend.batch_tokens = np.inf, 4000
    lean = Predictor(backend, original.encoder, original.config)
    for texts in (ODD, ODD[2:3]):  # a long text alone takes another route through attention
        for found, wanted in zip(*(side.outputs(texts, names) for side in (lean, original)), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("cuts", [None, slow(np.array([0.5, -1, 0]))], ids=["single", "multi"])
def test_each_row_gets_the_answer_of_the_first_exit_that_is_sure(cuts, tokenizer, tmp_path):
    model = lively_model(tmp_path / "e", "mpnet", **CUES | {"cue_layer": 1} if cuts is None else {})
    original = Predictor.from_model(model, tokenizer)

    def written(name, **options):
        write_lean_onnx(model, original, tmp_path / name, **options)
        return Predictor(OnnxBackend(tmp_path / name), original.encoder, original.config)

    wanted, layers = written("whole").outputs(TEXTS, ["logits", "summaries"])
    exits, depths = [], np.full(len(TEXTS), 3)
    for depth in (2, 1):
        features = layers[:, depth].reshape(len(TEXTS), -1)
        weight = np.random.default_rng(depth).normal(size=(features.shape[1], 3))
        logits = (features - features.mean(0)) @ weight
        lead = float(np.median(margins(logits, cuts)))
        exits.append(Exit(depth, Affine(weight, -features.mean(0) @ weight), lead, cuts))
        leaves = margins(logits, cuts) >= lead
        wanted[leaves], depths[leaves] = logits[leaves], depth
    assert set(depths) == {1, 2, 3}
    graph = written("exits", exits=exits)
    together = graph.outputs(TEXTS, ["logits", "depth"])
    alone = map(np.concatenate, zip(*(graph.outputs([text], ["logits", "depth"]) for text in TEXTS), strict=True))
    for logits, left_at in (together, alone):
        np.testing.assert_allclose(logits, wanted, atol=1e-3)
        assert left_at.tolist() == depths.tolist()


def test_an_exit_gives_the_token_mean_that_its_detector_learnt_though_the_encoder_pools_by_cls(tokenizer, tmp_path):
    model = lively_model(tmp_path / "e", "bert", pools_by_cls=True)
    original = Predictor.from_model(model, tokenizer)
    always = Exit(1, Affine(np.zeros((2 * model.config.hidden_size, 3)), np.zeros(3)), 0.0, None)
    write_lean_onnx(model, original, tmp_path / "exit.onnx", exits=[always])
    left = Predictor(OnnxBackend(tmp_path / "exit.onnx"), original.encoder, original.config).logits(TEXTS, "embeddings")
    means = original.logits(TEXTS, "layers")[:, 0, 1]
    np.testing.assert_allclose(standardised(left), standardised(means), atol=1e-4)


def simulated(rows, seed):
    """A weak exit and a strong last layer, both calibrated, which share some of their evidence."""
    generator = np.random.default_rng(seed)
    targets = generator.integers(4, size=rows)
    first, more = (size * (size * np.eye(4)[targets] + generator.normal(size=(rows, 4))) for size in (1.6, 2))
    return ExitLogits(first + more, {1: first}, first + more, targets)


@pytest.mark.parametrize("loss", [0.01, 0.03])
@pytest.mark.slow
def test_the_stated_loss_holds_on_new_rows(loss):
    task, new, losses, left = task_of("single_label"), simulated(50_000, 99), [], []
    for seed in range(12):
        leaves = margins(new.exits[1], None) >= shallowest(task, simulated(1000, seed), 6, None, loss).margins[1]
        answers = np.where(leaves, new.exits[1].argmax(1), new.last.argmax(1))
        losses.append((new.last.argmax(1) == new.targets).mean() - (answers == new.targets).mean())
        left.append(leaves.mean())
    assert loss / 3 < np.mean(losses) < loss and np.mean(np.array(losses) > loss) <= 0.25
    assert min(left) > 0.2


def test_the_fastest_form_answers_like_any_export(frozen, fastest, tmp_path):
    predictor, facts = (
        Predictor.from_pretrained(fastest),
        json.loads((fastest / "results.json").read_text("utf-8"))["export"],
    )
    assert facts["exits"] and facts["mean_layers"] < 1.5 and facts["original"] - facts["exported"] <= 0.02
    scores = [evaluate(folder, tickets(300, seed=7))["metrics"]["macro_f1"] for folder in (frozen, fastest)]
    assert scores[1] > scores[0] - 0.03
    together = predictor(TEXTS)
    assert [predictor(text)[0] for text in TEXTS] == [pytest.approx(row, abs=1e-3) for row in together]
    assert pickle.loads(pickle.dumps(predictor))(TEXTS) == together
    assert np.mean([row["novel"] for row in together]) < 0.2
    assert all(
        row["novel"] and row["decision"] == "review" for row in predictor(["好 坏 ? ! 好", "9 8 7 6 refund z q"])
    )
    assert not predictor.routing["certified"] and predictor.config["format_version"] >= 3
    assert {path.name for path in fastest.glob("*.npz")} <= {path.name for path in model_files(fastest)}

    block = "import sys; sys.modules.update(torch=None, transformers=None)\n"
    snippet = re.search(r"```python\n(.*?)```", (fastest / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert (
        python("-c", block + snippet.replace("Your text here", "refund my invoice"), cwd=fastest.parent)[:4] == "bill"
    )
    assert calibrate(shutil.copytree(fastest, tmp_path / "c"), tickets(600, seed=5), verbose=False)["routing"][
        "certified"
    ]


def test_embeddings_and_reasons_come_from_every_layer(frozen, fastest):
    original, exported = Predictor.from_pretrained(frozen), Predictor.from_pretrained(fastest)
    assert exported.logits(TEXTS, "depth").min() < 3
    np.testing.assert_allclose(exported.embed(TEXTS), original.embed(TEXTS), atol=0.01)
    shares = [one.logits(TEXTS, "layer_shares", is_whole=True) for one in (exported, original)]
    np.testing.assert_allclose(*shares, atol=0.3)
    ours, theirs = (side("please help with my refund again", explain=True)[0]["words"] for side in (exported, original))
    assert ours[0]["word"] == "refund" and ours[0]["weight"] == pytest.approx(theirs[0]["weight"], rel=0.1)


@pytest.mark.slow
def test_a_fine_tuned_models_own_rows_judge_no_exit_but_the_static_table(encoder, tmp_path, monkeypatch):
    train(tickets(300), tmp_path / "m", encoder=encoder, epochs=1, verbose=False)
    tried = seams.exits_tried(monkeypatch)
    facts = export(tmp_path / "m", tmp_path / "a", fastest=True, data=tickets(300))["export"]
    assert facts["estimated"] and "300 new rows" in facts["obstacle"] and tried[-1][0] == [0]
    assert not export(tmp_path / "m", tmp_path / "b", fastest=True, data=tickets(900)[300:])["export"]["estimated"]
    assert tried[-1] == ([0, 1, 2], 600)


@pytest.mark.slow
def test_layers_that_were_not_trained_may_have_exits(frozen, tmp_path, monkeypatch):
    path = shutil.copytree(frozen, tmp_path / "m") / "results.json"
    results = json.loads(path.read_bytes())
    results["settings"] |= {"steps": 40, "frozen_layers": 1}
    path.write_text(json.dumps(results))
    tried = seams.exits_tried(monkeypatch)
    export(path.parent, tmp_path / "x", fastest=True)
    assert tried[0][0] == [0, 1]


@pytest.mark.parametrize("spoilt", ["other", slow("login")])
def test_new_rows_are_not_outvoted_and_cannot_certify_later(spoilt, frozen, tmp_path):
    rows = [row | {"label": spoilt} if index % 5 < 2 else row for index, row in enumerate(tickets(800)[600:])]
    assert Predictor.from_pretrained(frozen).routing["threshold"]
    assert export(frozen, tmp_path / "x", fastest=True, within=5, data=rows)["routing"]["threshold"] is None
    with pytest.raises(BertBlendError, match="not trained on"):
        calibrate(tmp_path / "x", rows, verbose=False)


@pytest.mark.slow
def test_the_full_model_teaches_the_exits_but_not_their_held_out_answers(encoder, tmp_path, monkeypatch):
    train(tickets(240, noise=1), tmp_path / "m", encoder=encoder, epochs=0, verbose=False)
    seams.mislead_exits(monkeypatch, np.float32([20, 0, 0]))
    facts = export(tmp_path / "m", tmp_path / "x", fastest=True, within=50)["export"]
    assert facts["mean_layers"] < 0.5 and 0.2 < facts["exported"] < 0.45  # one answer for all would score 0.17
    assert not Predictor.from_pretrained(tmp_path / "x").logits(TEXTS).argmax(1).any()


@pytest.mark.slow
def test_multi_label_and_regression(tagger, pricer, tmp_path):
    assert export(tagger, tmp_path / "t", fastest=True, within=10)["export"]["exits"]
    scores = [evaluate(f, tagged_tickets(700)[400:])["metrics"]["macro_f1"] for f in (tagger, tmp_path / "t")]
    assert scores[1] > scores[0] - 0.15
    assert export(pricer, tmp_path / "p", fastest=True, within=20)["export"]["mean_layers"] == 0
    new = priced_pairs(300)[200:]
    found = Predictor.from_pretrained(tmp_path / "p")([(row["text"], row["text_pair"]) for row in new])
    errors = [abs(answer["value"] - row["label"]) for answer, row in zip(found, new, strict=True)]
    assert np.mean(errors) < 3000  # the mean price errs by 6,700


@pytest.mark.slow
def test_a_folder_that_cannot_judge_exits_is_told_why(frozen, tmp_path, command):
    earlier = shutil.copytree(frozen, tmp_path / "earlier")
    np.savez(earlier / "report/rows/out_of_fold.npz", **{name: kept[:60] for name, kept in out_of_fold(frozen).items()})
    done = command("export", earlier, "-o", tmp_path / "x", "--fastest")
    assert done.status == 0 and "with no early exits" in done.out and "--data" in done.out
    shutil.rmtree(earlier / "report")
    with pytest.raises(BertBlendError, match="fastest=True must be checked on real rows"):
        export(earlier, tmp_path / "y", fastest=True)


@pytest.mark.slow
def test_rounding_that_loses_too_much_is_left_out(frozen, tmp_path, monkeypatch):
    ruin_rounding(monkeypatch)
    assert export(frozen, tmp_path / "x", fastest=True)["export"]["precision"] == "fp32"
    exported, original = (Predictor.from_pretrained(folder) for folder in (tmp_path / "x", frozen))
    np.testing.assert_allclose(exported.embed(TEXTS), original.embed(TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    "options", [{"within": 1}, {"fastest": True, "within": -1}, {"fastest": True, "within": float("nan")}]
)
def test_a_loss_that_makes_no_sense_is_refused(options, frozen, tmp_path):
    with pytest.raises(BertBlendError, match="`within`"):
        export(frozen, tmp_path / "x", **options)


@pytest.mark.parametrize("kind", [slow("distilbert"), slow("gpt2")])
def test_an_encoder_that_can_have_no_exits_is_still_rounded(kind, tmp_path):
    train(tickets(150), tmp_path / "m", encoder=save_encoder(tmp_path / "e", kind, layers=2), epochs=0, verbose=False)
    facts = export(tmp_path / "m", tmp_path / "x", fastest=True, within=10)["export"]
    assert (facts["precision"], facts["exits"]) == ("int8", []) and "BERT" in facts["obstacle"]
    assert Predictor.from_pretrained(tmp_path / "x")("refund the invoice charge")[0]["label"] == "billing"


def test_an_exit_counts_less_in_its_own_judgement_on_few_rows():
    def foretold(rows):
        """The original is undecided, and the exit is rightly sure. Only its share of the judgement can show that."""
        exit_, original = np.tile([1.0, 0.0], (rows, 1)), np.zeros((rows, 2))
        first, second = best_guess(
            task_of("single_label"), ExitLogits(original, {0: exit_}, original, np.zeros(rows, int))
        )[0]
        return np.log(first / second)

    assert [foretold(rows) for rows in (250, 1000, 4000)] == pytest.approx([0.15, 0.3, 0.3])
