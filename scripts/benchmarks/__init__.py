"""The benchmark harness. `suites.py` says what is measured, `measures/` how, and `tables.py` how it is shown."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = "hf_bert_blend"


class UsageError(Exception):
    """A mistake in the command, which is reported without a traceback."""
