"""The templates of pages and cards, filled in with the user's text escaped."""

import re
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup, escape

from ..base.tasks import task_of
from ..base.texts import shown
from ..stats.selective_prediction import is_estimated
from . import verdict
from .results import metric_name


def _markdown_text(value: object) -> str:
    """Escape text as entities which, unlike backslashes, stay inert in every Markdown context, table cells included."""
    special = r"[\x00-\x1f\\`*\[\]<>|&~$!#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    return re.sub(special, lambda match: " " if match[0] < " " else f"&#{ord(match[0])};", str(value))


def _with_code(text: str) -> Markup:
    """Escape a message, and set the flags and commands that it has in backticks as code."""
    return Markup(re.sub(r"`((?:--|bert-blend )[^`]*)`", r"<code>\1</code>", str(escape(text))))


def render(template: str, results: Mapping[str, Any], **context: object) -> str:
    """Fill in a template. It reads the results as `r`, their task as `task`, and the module `verdict`."""
    from jinja2 import Environment, PackageLoader

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=template.endswith(".html"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "percent": verdict.percent,
        "per_thousand": verdict.per_thousand,
        "target": verdict.target_percent,
        "score": verdict.score_text,
        "is_estimated": is_estimated,
        "metric": metric_name,
        "text": _markdown_text,
        "code": _with_code,
        "shown": shown,
        "count": "{:,}".format,
        "setting": lambda value: f"{value:.3g}" if isinstance(value, float) else value,
    }
    return environment.get_template(template).render(context, r=results, task=task_of(results["task"]), verdict=verdict)
