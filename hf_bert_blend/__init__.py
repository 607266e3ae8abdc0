"""The public names. They load on first use, so that `--help` and ONNX prediction import no torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .data.reading import read_dataset as read_dataset
    from .errors import BertBlendError as BertBlendError
    from .fitting.fit import cross_fit as cross_fit
    from .fitting.fit import fit as fit
    from .inference.predictor import Predictor as Predictor
    from .installed import BertBlendConfig as BertBlendConfig
    from .installed import BertBlendForSequenceClassification as BertBlendForSequenceClassification
    from .installed import BertBlendModel as BertBlendModel
    from .jobs.calibrate import calibrate as calibrate
    from .jobs.compare import compare as compare
    from .jobs.evaluate import evaluate as evaluate
    from .jobs.export import export as export
    from .jobs.predict import predict_file as predict_file
    from .jobs.push import push as push
    from .jobs.review import review as review
    from .jobs.serve import serve as serve
    from .jobs.train import train as train
    from .jobs.upgrade import upgrade as upgrade
    from .scoring.hf_metric import BertBlendMetric as BertBlendMetric
    from .settings.learning import FitSettings as FitSettings
    from .training.arguments import BertBlendTrainingArguments as BertBlendTrainingArguments
    from .training.trainer import BertBlendTrainer as BertBlendTrainer
    from .training.warm_start import warm_start as warm_start

__version__ = "0.1.0"

_MODULES = {
    "BertBlendConfig": "installed",
    "BertBlendError": "errors",
    "BertBlendForSequenceClassification": "installed",
    "BertBlendMetric": "scoring.hf_metric",
    "BertBlendModel": "installed",
    "BertBlendTrainer": "training.trainer",
    "BertBlendTrainingArguments": "training.arguments",
    "FitSettings": "settings.learning",
    "Predictor": "inference.predictor",
    "calibrate": "jobs.calibrate",
    "compare": "jobs.compare",
    "cross_fit": "fitting.fit",
    "evaluate": "jobs.evaluate",
    "export": "jobs.export",
    "fit": "fitting.fit",
    "predict_file": "jobs.predict",
    "push": "jobs.push",
    "read_dataset": "data.reading",
    "review": "jobs.review",
    "serve": "jobs.serve",
    "train": "jobs.train",
    "upgrade": "jobs.upgrade",
    "warm_start": "training.warm_start",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
