from typing import Any

import datasets
import evaluate
import numpy as np

from ..tasks import task_of


class BertBlendMetric(evaluate.Metric):
    """Our scores as an `evaluate.Metric` that needs no network.

    `task` is `single_label` (label ids), `multi_label` (a 0 or 1 for each label) or `regression` (numbers).
    """

    def __init__(self, task: str = "single_label", **kwargs: Any) -> None:
        self.task = task_of(task)
        super().__init__(**{"config_name": self.task.name, "keep_in_memory": True, **kwargs})

    def _info(self) -> Any:
        # An integer schema would silently truncate a regression's values.
        feature = {
            "single_label": datasets.Value("int64"),
            "multi_label": datasets.List(datasets.Value("int64")),
            "regression": datasets.Value("float64"),
        }[self.task.name]
        return evaluate.MetricInfo(
            description="Accuracy and F1 for classification; correlation and error for regression.",
            citation="",
            features=datasets.Features({"predictions": feature, "references": feature}),
        )

    def _compute(self, predictions: Any, references: Any) -> dict[str, float]:
        return self.task.metrics(np.array(list(predictions)), np.array(list(references)))
