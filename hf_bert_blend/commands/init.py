"""`bert-blend init`: make the untrained checkpoint that anyone's training script starts from."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from ..base.errors import BertBlendError
from ..base.options import Flag, Head, Output, Overwrite, check_head, takes
from ..base.quiet import quiet_libraries
from ..io.hub.downloads import encoder_source, explained_loading
from ..io.hub.revisions import Pinning, unpinned
from ..io.label_names import described_labels
from ..io.storage.replacing import check_model_output, explained_write_errors, replacing
from ..report import terminal


@dataclass
class InitSettings(Pinning):
    encoder: Annotated[str | Path, Flag("A Hub id or a folder, ours too.", str, metavar="ENCODER", is_argument=True)]
    output_dir: Output
    _: KW_ONLY
    head: Head = "blend"
    names: Annotated[
        object, Flag("A label on each line. Without it, your script gives the labels.", str, metavar="FILE")
    ] = None
    overwrite: Overwrite = False


@takes(InitSettings)
def init(settings: InitSettings) -> None:
    """Write an encoder, its tokenizer and a new head, for `AutoModelForSequenceClassification.from_pretrained`.

    The output layer is left out, so the folder takes any `num_labels` or `id2label`, as a bare encoder does.
    """
    check_head(settings.head)
    folder = Path(settings.output_dir).expanduser()
    path = Path(settings.encoder).expanduser()
    encoder = str(path if path.exists() else settings.encoder)
    if path.resolve() == folder.resolve():
        raise BertBlendError(f"{folder} is the encoder itself, which would be lost. Choose another -o.")
    check_model_output(folder, settings.overwrite)
    fields: dict[str, Any] = {"head": settings.head}
    if settings.names is not None:
        fields["id2label"] = dict(enumerate(described_labels(settings.names)))
    from ..modeling import BertBlendModel
    from ..modeling.tokenizer_files import load_tokenizer, save_tokenizer

    with quiet_libraries():
        with explained_loading(encoder):
            model = BertBlendModel.from_encoder_pretrained(encoder, **fields)
            tokenizer = load_tokenizer(encoder_source(encoder), **unpinned(encoder)[1])
        if model.config.vocabulary_digest is None and len(tokenizer) <= len(tokenizer.all_special_ids):
            raise BertBlendError(f"{encoder} has no tokenizer. Save the encoder's own into that folder.")
        with explained_write_errors(folder), replacing(folder, terminal.note) as staging:
            check_model_output(folder, settings.overwrite)  # again, now that no other run can write here
            model.save_pretrained(staging)
            save_tokenizer(tokenizer, staging)


def run(given: InitSettings) -> None:
    """Write an untrained checkpoint with one of our heads, for your own training script."""

    init(**vars(given))
    terminal.show(
        f"Wrote {given.output_dir}. Give it to your script in place of the encoder's name, with trust_remote_code=True."
    )
