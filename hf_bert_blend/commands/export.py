"""`bert-blend export`: write a model in another form. Its options are in `exporting/settings.py`."""

from importlib.util import find_spec
from pathlib import Path

from ..base import shell
from ..base.errors import BertBlendError
from ..base.options import takes
from ..base.records import Results
from ..exporting.settings import ExportSettings
from ..inference.backends import TorchBackend
from ..inference.predictor import Predictor
from ..io.storage.replacing import check_model_output
from ..report import terminal
from ..report.terminal import print_json, printing


@takes(ExportSettings)
def export(settings: ExportSettings) -> Results:
    """Write an ONNX folder that `Predictor` takes like any other, and return its results.

    `data` is labelled rows that the model was not trained on. A form that is not exact is checked on them, on the
    validation rows or on the out-of-fold predictions that the folder keeps. `fastest` adds early exits to `int8`, for
    a loss of at most `within` points. `static` distils the model into a table of tokens and token pairs, which is far
    faster, and is never refused for its loss. Unless it is `stock`, the export's `report/` has a copy of the model's
    rows.
    """
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise BertBlendError(
            "Exporting needs onnx, onnxruntime and onnxscript: install this package with its `onnx` extra."
        )
    folder = Path(settings.output_dir).expanduser()
    original = Predictor.from_pretrained(settings.model, device="cpu", exact=True)
    if not isinstance(original.backend, TorchBackend):
        raise BertBlendError(f"{settings.model} is already an export. Give the trained folder.")
    if original.folder and folder.resolve() == original.folder.resolve():
        raise BertBlendError(f"{folder} is the model itself, which an export cannot stand in for. Choose another -o.")
    check_model_output(folder, settings.overwrite)
    original.backend.model.fold_statistics()
    original.config["standardise"] = original.backend.model.config.standardise
    from ..exporting.folder import write_export
    from ..exporting.source import ExportSource

    with printing(settings.verbose):
        return write_export(ExportSource(original, original.backend.model, settings), folder)


def run(given: ExportSettings, as_json: bool) -> None:
    """Write an ONNX model that predicts without torch, or a stock one, checked against the original."""

    results = export(**vars(given))
    if as_json:
        print_json(results)
    elif given.stock:
        from ..exporting.stock_card import describe_stock

        terminal.show(*describe_stock(results), f"Next: bert-blend push {shell.quoted(given.output_dir)} REPO_ID")
    else:
        example = f'bert-blend predict {shell.quoted(given.output_dir)} "your text"'
        terminal.show(*terminal.describe_export(results), f"Next: {example}")
