"""What is said of a stock export, in the terminal and on its card."""

import json
from pathlib import Path
from typing import cast

from huggingface_hub import ModelCardData

from ..base.records import ExportFacts, Results
from ..base.shell import quoted
from ..base.tasks import Task, task_of
from ..io.storage.card_text import marked
from ..io.storage.folder import CARD
from ..report.rendering import render
from ..report.results import metric_name
from ..report.terminal import printable
from .stock_hosts import Hosts


class StockFacts(ExportFacts, total=False):
    architecture: str
    texts: int  # those that it was distilled on
    temperature: float  # already divided into the last layer
    unseen: bool  # whether the checking rows are known to be new to the original too
    agreement: float  # the share of equal answers or, for a regression, their rank correlation
    int8: float  # the metric, for the int8 file
    int8_agreement: float
    hosts: Hosts


_TEI = "Text Embeddings Inference (TEI)"


def worded_agreement(task: Task, value: float) -> str:
    return f"{value:.1%}" if task.routes else f"a rank correlation of {value:.3f}"


def _describe_hosts(hosts: Hosts) -> list[str]:
    if hosts["tei_gpu"]:
        tei = f"Going by its source, {_TEI} can run it on a CPU or a GPU."
    elif hosts["tei_cpu"]:
        tei = (
            f"Going by its source, {_TEI} can run it only on a CPU, from the ONNX file. For TEI on a GPU, train "
            "with an --encoder that is a plain BERT, RoBERTa or ModernBERT, such as intfloat/e5-base-v2."
        )
    else:
        tei = f"{_TEI} cannot run it."
    js = "and transformers.js can run it." if hosts["transformers_js"] else "can run it, and transformers.js cannot."
    return [f"transformers {js}", tei]


def _describe_check(results: Results) -> list[str]:
    facts = cast(StockFacts, results["export"])
    agreement = worded_agreement(task_of(results["task"]), facts["agreement"])
    lines = [
        f"This is a {facts['architecture']}, taught with {facts['texts']:,} texts.",
        f"On {facts['rows']:,} other rows, its agreement with the original is {agreement}.",
    ]
    if "metric" not in facts:
        if "int8_agreement" in facts:
            rounded = worded_agreement(task_of(results["task"]), facts["int8_agreement"])
            lines.append(f"The int8 file's is {rounded}.")
        return [*lines, "Those rows have no labels. To learn how often it is right, export with labelled --data."]
    lines.append(
        f"{metric_name(facts['metric'])} is {facts['exported']:.3f}, against the original's {facts['original']:.3f}. "
        f"The difference has a standard error of {facts['standard_error']:.3f}."
    )
    if "int8" in facts:
        lines.append(f"The int8 file scores {facts['int8']:.3f}.")
    if not facts["unseen"]:
        lines.append(
            "Those rows are from the original's training data, so this check is a rough one. "
            "For a fair check, export with --data and rows that it has not seen."
        )
    return lines


def describe_stock(results: Results) -> list[str]:
    """Return lines for the terminal: how it compares with the original, and where it runs."""
    advice = f"Its {CARD} gives the call for each host."
    if results["task"] != "single_label" or results["pairs"]:
        advice += " Use those calls: the hosts' usual ones are for a single text with one label."
    return [*_describe_check(results), *_describe_hosts(cast(StockFacts, results["export"])["hosts"]), advice]


def write_stock_card(folder: Path, name: str, results: Results) -> None:
    """Write the card. `name` is what its examples load."""
    hosts = cast(StockFacts, results["export"])["hosts"]
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag="text-classification",
        base_model=results["encoder"],
        language=results["language"],
        tags=["bert-blend", "transformers.js"] if hosts["transformers_js"] else ["bert-blend"],
    )
    body = render(
        "stock_card.md",
        results,
        python_id=json.dumps(name, ensure_ascii=False),
        js_id=json.dumps(f"./{name}", ensure_ascii=False),
        shell_id=quoted(printable(f"./{name}"), windows=False),
        where_it_runs=_describe_hosts(hosts),
        comparison=_describe_check(results),
    )
    (folder / CARD).write_text(f"---\n{metadata.to_yaml()}\n---\n\n{marked(body)}", "utf-8")
