# The public names. Editors and type checkers read this file, and so does __init__.py, to load each on first use.

from .classifier import TextClassifier as TextClassifier
from .commands.calibrate import calibrate as calibrate
from .commands.compare import compare as compare
from .commands.evaluate import evaluate as evaluate
from .commands.export import export as export
from .commands.init import init as init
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

__version__: str
