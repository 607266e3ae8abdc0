# The public names. Editors and type checkers read this file, and so does __init__.py, to load each on first use.

from .auto.classifier import TextClassifier as TextClassifier
from .auto.functional import cross_fit as cross_fit
from .auto.functional import fit as fit
from .auto.settings import FitSettings as FitSettings
from .base.errors import BertBlendError as BertBlendError
from .base.progress import Callback as Callback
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
from .inference.predictor import Predictor as Predictor
from .io.reading import read_dataset as read_dataset
from .labelling.labeller import Labeller as Labeller
from .modeling import BertBlendConfig as BertBlendConfig
from .modeling import BertBlendForSequenceClassification as BertBlendForSequenceClassification
from .modeling import BertBlendModel as BertBlendModel
from .training.arguments import BertBlendTrainingArguments as BertBlendTrainingArguments
from .training.metric import BertBlendMetric as BertBlendMetric
from .training.recipe import Recipe as Recipe
from .training.trainer import BertBlendTrainer as BertBlendTrainer
from .training.warm_start import warm_start as warm_start

__version__: str
