"""A classifier as a notebook shows it."""

from html import escape

from ..base.errors import for_caller
from ..base.records import Results
from .verdict import good_for, verdict

_FRAME = (
    '<iframe title="The report" sandbox srcdoc="{}" '
    'style="width: 100%; height: 40rem; border: 1px solid #8884; border-radius: 6px"></iframe>'
)


def summary_lines(results: Results) -> list[str]:
    """What the model is good for, its verdict, and its cautions. A model saved by a `Trainer` has none of these."""
    if "intervals" not in results and (results.get("metrics") or "rows" not in results):
        return ["This model has no report. `evaluate` scores it."]
    cautions = [f"Caution: {for_caller(caution)}" for caution in results.get("cautions", [])]
    return [good_for(results), *verdict(results), *cautions]


def inline_report(title: str, results: Results, page: str | None) -> str:
    """The summary as text, and the report in a frame, which keeps its styles and the notebook's apart."""
    headline, *rest = map(escape, summary_lines(results))
    summary = f"<p><code>{escape(title)}</code></p><p><strong>{headline}</strong></p><p>{'<br>'.join(rest)}</p>"
    return summary + (_FRAME.format(escape(page)) if page else "")
