"""Our metrics, for the `evaluate` library."""

from collections.abc import Iterable

import datasets
import evaluate
import numpy as np

from ..base.tasks import task_of


class BertBlendMetric(evaluate.Metric):
    """Our scores as an `evaluate.Metric` that needs no network.

    `task` is `single_label` (label ids), `multi_label` (a 0 or 1 for each label) or `regression` (numbers).
    """

    def __init__(self, task: str = "single_label", **kwargs: object) -> None:
        self.task = task_of(task)
        super().__init__(**{"config_name": self.task.name, "keep_in_memory": True, **kwargs})

    def _info(self) -> evaluate.MetricInfo:
        # An integer schema would silently truncate a regression's values.
        example = self.task.targets([], ["a"])
        feature = datasets.Value("float64" if example.dtype == float else "int64")
        feature = datasets.List(feature) if example.ndim > 1 else feature
        return evaluate.MetricInfo(
            description="Accuracy and F1 for classification; correlation and error for regression.",
            citation="",
            features=datasets.Features({"predictions": feature, "references": feature}),
        )

    def _compute(self, predictions: Iterable[object], references: Iterable[object]) -> dict[str, float]:
        return self.task.metrics(np.array(list(predictions)), np.array(list(references)))
