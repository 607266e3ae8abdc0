"""What is said of a stock export, in the terminal and on its card."""

from pathlib import Path
from typing import cast

from huggingface_hub import ModelCardData

from ..records import ExportFacts, Results
from ..report.results import metric_name
from ..storage.card_text import marked
from ..storage.folder import CARD
from ..tasks import task_of
from .checks import worded_agreement
from .stock_calls import js_call, python_call, tei_call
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


_BODY = """# A plain {title}

It needs no remote code. hf-bert-blend taught it from a `{head}` model.

## Use

{hosts}

Run these from the folder that holds this one, or give its whole path or Hub id.

{calls}

## Against the original

{comparison}

## Limits

- A text of over {max_length} tokens keeps only its start, where the original reads its end too.
- It gives scores alone. The original's routing threshold was not certified for it.
- It repeats any bias or mistake in the original's training labels.
"""
_TEI = "Text Embeddings Inference (TEI)"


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
    """Lines for the terminal: how it compares with the original, and where it runs."""
    advice = f"Its {CARD} gives the call for each host."
    if results["task"] != "single_label" or results["pairs"]:
        advice += " Use those calls: the hosts' usual ones are for a single text with one label."
    return [*_describe_check(results), *_describe_hosts(cast(StockFacts, results["export"])["hosts"]), advice]


def write_stock_card(folder: Path, name: str, results: Results) -> None:
    """`name` is what its examples load."""
    hosts = cast(StockFacts, results["export"])["hosts"]
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag="text-classification",
        base_model=results["encoder"],
        language=results["language"],
        tags=["bert-blend", "transformers.js"] if hosts["transformers_js"] else ["bert-blend"],
    )
    sections = [
        ("transformers", python_call, hosts["transformers"]),
        ("transformers.js", js_call, hosts["transformers_js"]),
        ("TEI", tei_call, hosts["tei_cpu"]),
    ]
    calls = [f"### {host}\n\n{call(name, results['task'], results['pairs'])}" for host, call, runs in sections if runs]
    body = _BODY.format(
        title=task_of(results["task"]).title,
        head=results["head"],
        hosts="\n".join(_describe_hosts(hosts)),
        calls="\n\n".join(calls),
        comparison="\n".join(_describe_check(results)),
        max_length=results["max_length"],
    )
    (folder / CARD).write_text(f"---\n{metadata.to_yaml()}\n---\n\n{marked(body)}", "utf-8")
