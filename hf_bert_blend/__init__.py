"""The public names. They load on first use, so that `--help` and ONNX prediction import no torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .classifier import TextClassifier as TextClassifier
    from .commands.calibrate import calibrate as calibrate
    from .commands.compare import compare as compare
    from .commands.evaluate import evaluate as evaluate
    from .commands.export import export as export
    from .commands.label import label as label
    from .commands.predict import predict_file as predict_file
    from .commands.push import push as push
    from .commands.review import review as review
    from .commands.serve import serve as serve
    from .commands.summarise import summarise as summarise
    from .commands.train import train as train
    from .commands.upgrade import upgrade as upgrade
    from .data.reading import read_dataset as read_dataset
    from .errors import BertBlendError as BertBlendError
    from .evaluation.hf_metric import BertBlendMetric as BertBlendMetric
    from .functional import cross_fit as cross_fit
    from .functional import fit as fit
    from .inference.predictor import Predictor as Predictor
    from .labelling.labeller import Labeller as Labeller
    from .modeling import BertBlendConfig as BertBlendConfig
    from .modeling import BertBlendForSequenceClassification as BertBlendForSequenceClassification
    from .modeling import BertBlendModel as BertBlendModel
    from .progress import Callback as Callback
    from .recipe import Recipe as Recipe
    from .training.arguments import BertBlendTrainingArguments as BertBlendTrainingArguments
    from .training.settings import FitSettings as FitSettings
    from .training.trainer import BertBlendTrainer as BertBlendTrainer
    from .training.warm_start import warm_start as warm_start

__version__ = "0.1.0"

_MODULES = {
    "BertBlendConfig": "modeling",
    "BertBlendError": "errors",
    "BertBlendForSequenceClassification": "modeling",
    "BertBlendMetric": "evaluation.hf_metric",
    "BertBlendModel": "modeling",
    "BertBlendTrainer": "training.trainer",
    "BertBlendTrainingArguments": "training.arguments",
    "Callback": "progress",
    "FitSettings": "training.settings",
    "Labeller": "labelling.labeller",
    "Predictor": "inference.predictor",
    "Recipe": "recipe",
    "TextClassifier": "classifier",
    "calibrate": "commands.calibrate",
    "compare": "commands.compare",
    "cross_fit": "functional",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "fit": "functional",
    "label": "commands.label",
    "predict_file": "commands.predict",
    "push": "commands.push",
    "read_dataset": "data.reading",
    "review": "commands.review",
    "serve": "commands.serve",
    "summarise": "commands.summarise",
    "train": "commands.train",
    "upgrade": "commands.upgrade",
    "warm_start": "training.warm_start",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(f".{_MODULES[name]}", __name__)
    except AttributeError as error:  # `from ... import` would take it for a missing name, and hide it
        raise ImportError(
            f"{name} could not be imported: {error}. If a package was upgraded while Python was running, restart it."
        ) from error
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
