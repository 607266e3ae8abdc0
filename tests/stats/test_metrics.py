import evaluate
import numpy as np
import pytest
from datasets import Dataset
from scipy import stats
from sklearn.metrics import f1_score
from transformers import AutoModelForSequenceClassification

from hf_bert_blend import BertBlendMetric
from hf_bert_blend.base.tasks import task_of
from hf_bert_blend.inference.baselines import keyword_predictions, term_counts
from hf_bert_blend.stats.calibration import calibration_error, fit_temperature

from ..tiny import tickets


@pytest.mark.parametrize(("task", "shape", "values"), [("single_label", 80, 9), ("multi_label", (80, 5), 2)])
def test_f1_agrees_with_scikit_learn(task, shape, values):
    predicted, truth = (np.random.default_rng(seed).integers(values, size=shape) for seed in (0, 1))
    found = BertBlendMetric(task).compute(predictions=predicted, references=truth)
    for name in set(found) - {"accuracy"}:
        assert found[name] == pytest.approx(f1_score(truth, predicted, average=name.removesuffix("_f1")))


def test_regression_keeps_its_fractions_and_ties():
    predicted, truth = [0.1, 0.4, 0.4, 0.9], [0.2, 0.2, 0.7, 0.8]
    found = BertBlendMetric("regression").compute(predictions=predicted, references=truth)
    assert (found["spearman"], found["mae"]) == pytest.approx((stats.spearmanr(predicted, truth).statistic, 0.175))


def test_the_metric_works_in_the_evaluator(router, tokenizer):
    model = AutoModelForSequenceClassification.from_pretrained(router)
    data = Dataset.from_list([{**row, "label": model.config.label2id[row["label"]]} for row in tickets(30, seed=4)])
    found = evaluate.evaluator("text-classification").compute(
        model, data, tokenizer=tokenizer, metric=BertBlendMetric(), label_mapping=model.config.label2id
    )
    assert found["macro_f1"] > 0.9


def test_the_temperature_undoes_overconfidence():
    generator, task = np.random.default_rng(0), task_of("single_label")
    honest = generator.normal(size=(4000, 5)) * 2
    truth = (honest + generator.gumbel(size=honest.shape)).argmax(1)
    assert fit_temperature(task, honest * 3, truth) == pytest.approx(3, rel=0.06)
    errors = [calibration_error(task.answers(honest * k).confidence, honest.argmax(1) == truth) for k in (1, 3)]
    assert errors[0] < 0.03 and errors[1] > 0.15


def test_label_thresholds_follow_each_label():
    scores = np.random.default_rng(0).random((4000, 2))
    assert task_of("multi_label").thresholds(scores, scores > [0.2, 0.7]) == pytest.approx([0.2, 0.7], abs=0.03)


def test_the_keyword_model_knows_other_forms_of_a_word():
    texts, labels = ["refunds please", "deliveries please"], np.array([0, 1])
    counts = term_counts([*texts, "delivered", "refunded"])
    assert keyword_predictions(task_of("single_label"), counts[:-2], labels, counts[-2:]).tolist() == [1, 0]
