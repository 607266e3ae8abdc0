import pytest

from hf_bert_blend.base.errors import BertBlendError, spelling_flags

from .tiny import python


@pytest.mark.parametrize(
    ("written", "for_python"),
    [
        ("--max-length must be 8 or more.", "`max_length` must be 8 or more."),
        ("Try `--encoder me/small-v1.5`.", "Try encoder='me/small-v1.5'."),
        ("Add --resume to carry on, or --overwrite.", "Add resume=True to carry on, or overwrite=True."),
        ('Add `--sheet "Live chat"`, or `--epochs 0`.', 'Add sheet="Live chat", or epochs=0.'),
        ("Add `--missing-label=NA`.", "Add missing_label='NA'."),
        ("--rename gives it two names.", "`rename` gives it two names."),
        ("Check --text and --label, or choose another -o.", "Check `text` and `label`, or choose another output."),
        ("The model's label 'run --force' is in a--b.csv.", "The model's label 'run --force' is in a--b.csv."),
        ("Run `bert-blend train ... --resume`.", "Run `bert-blend train ... --resume`."),
    ],
)
def test_python_reads_keywords_where_the_command_line_reads_flags(written, for_python):
    assert str(BertBlendError(written)) == for_python
    with spelling_flags():
        assert str(BertBlendError(written)) == (written if "bert-blend" in written else written.replace("`", ""))


def test_an_import_that_fails_inside_the_package_gives_its_cause():
    code = """
import openpyxl.utils, sys, types
class Stale(types.ModuleType):
    def __getattr__(self, name):
        raise AttributeError(f"stale numpy has no {name}")
sys.modules["numpy"] = Stale("numpy")
try:
    from hf_bert_blend import read_dataset
except ImportError as error:
    print(error)
"""
    assert "stale numpy has no" in python("-c", code)
