"""Templates, with the user's text escaped."""

import re
from functools import cache
from typing import TYPE_CHECKING

from ..base.records import Results
from ..base.tasks import task_of
from ..base.texts import shown
from .results import metric_name
from .verdict import per_thousand, percent, target_percent

if TYPE_CHECKING:
    from jinja2 import Template


def _markdown_text(value: object) -> str:
    """Entities, unlike backslashes, stay inert in every Markdown context, table cells included."""
    special = r"[\x00-\x1f\\`*\[\]<>|&~$!#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    return re.sub(special, lambda match: " " if match[0] < " " else f"&#{ord(match[0])};", str(value))


@cache
def _compiled(template: str) -> "Template":
    from jinja2 import Environment, PackageLoader

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=template.endswith(".html"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "percent": percent,
        "per_thousand": per_thousand,
        "target": target_percent,
        "metric": metric_name,
        "text": _markdown_text,
        "shown": shown,
        "count": "{:,}".format,
        "score": lambda value: f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}",
        "setting": lambda value: f"{value:.3g}" if isinstance(value, float) else value,
    }
    return environment.get_template(template)


def filled_in(template: str, **context: object) -> str:
    return _compiled(template).render(context)


def render(template: str, results: Results, **context: object) -> str:
    return filled_in(template, r=results, task=task_of(results["task"]), **context)
