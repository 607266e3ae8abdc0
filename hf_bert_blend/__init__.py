"""The public names. They load on first use, so that `--help` and ONNX prediction import no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .data.reading import read_dataset
    from .errors import BertBlendError
    from .inference.predictor import Predictor
    from .jobs.compare import compare
    from .jobs.evaluate import evaluate
    from .jobs.export import export
    from .jobs.predict import predict_file
    from .jobs.push import push
    from .jobs.train import train
    from .model import BertBlendConfig, BertBlendForSequenceClassification, BertBlendModel
    from .scoring.hf_metric import BertBlendMetric
    from .training.arguments import BertBlendTrainingArguments
    from .training.trainer import BertBlendTrainer
    from .training.warm_start import warm_start

__version__ = "0.1.0"

_MODULES = {
    "BertBlendConfig": "model",
    "BertBlendError": "errors",
    "BertBlendForSequenceClassification": "model",
    "BertBlendMetric": "scoring.hf_metric",
    "BertBlendModel": "model",
    "BertBlendTrainer": "training.trainer",
    "BertBlendTrainingArguments": "training.arguments",
    "Predictor": "inference.predictor",
    "compare": "jobs.compare",
    "evaluate": "jobs.evaluate",
    "export": "jobs.export",
    "predict_file": "jobs.predict",
    "push": "jobs.push",
    "read_dataset": "data.reading",
    "train": "jobs.train",
    "warm_start": "training.warm_start",
}
__all__ = [
    "BertBlendConfig",
    "BertBlendError",
    "BertBlendForSequenceClassification",
    "BertBlendMetric",
    "BertBlendModel",
    "BertBlendTrainer",
    "BertBlendTrainingArguments",
    "Predictor",
    "compare",
    "evaluate",
    "export",
    "predict_file",
    "push",
    "read_dataset",
    "train",
    "warm_start",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
