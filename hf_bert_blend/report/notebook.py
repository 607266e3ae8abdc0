"""A classifier as a notebook shows it."""

from html import escape

from ..base.records import Results
from .verdict import summary_lines

_FRAME = (
    '<iframe title="The report" sandbox srcdoc="{}" '
    'style="width: 100%; height: 40rem; border: 1px solid #8884; border-radius: 6px"></iframe>'
)


def inline_report(title: str, results: Results, page: str | None) -> str:
    """Return the verdict as HTML, and the report in a frame, which keeps its styles and the notebook's apart."""
    headline, *rest = map(escape, summary_lines(results))
    summary = f"<p><code>{escape(title)}</code></p><p><strong>{headline}</strong></p><p>{'<br>'.join(rest)}</p>"
    return summary + (_FRAME.format(escape(page)) if page else "")
