"""Words for the terminal. The user's text is never read as markup, and never sent as a control code."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from ..base.errors import for_caller
from ..base.progress import Callback, Stage, reporting_to
from ..base.records import Json, Prediction, Results
from ..base.tasks import task_of
from ..base.texts import Text, shown
from ..io.rows import LabelledRows
from ..io.storage.invocation import Invocation
from .advice import next_step
from .results import metric_name
from .verdict import against_sentence, routing_sentence, score_table, score_text, summary_lines

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LISTED_ROWS = 8
_LISTED_LABELS = 20
_SHOWN_ROWS = 3
_LISTED_WORDS = 5


def printable(text: object) -> str:
    """Spell out control codes, so that the user's text cannot drive the terminal."""
    return _CONTROL.sub(lambda match: " " if match[0] in "\t\n\r" else ascii(match[0])[1:-1], str(text))


def note(*lines: str) -> None:
    """Print on standard error, which leaves standard output to the result."""
    for line in lines:
        print(printable(for_caller(line)), file=sys.stderr, flush=True)


def show(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def print_json(content: Mapping[str, object]) -> None:
    content = {name: value for name, value in content.items() if name != "routing_evidence"}
    print(json.dumps(content, ensure_ascii=not sys.stdout.encoding.lower().startswith("utf")))


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


class TerminalCallback(Callback):
    """Prints notes and progress bars on standard error."""

    def on_note(self, text: str) -> None:
        from tqdm import tqdm

        with tqdm.external_write_mode(sys.stderr):  # a bar may be drawn already
            note(text)

    def on_stage_begin(self, stage: Stage) -> None:
        from tqdm import tqdm

        self._bar = tqdm(
            desc=printable(stage.title),
            total=stage.total,
            initial=stage.done,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {n}/{total} " + stage.unit + ", {remaining} left",
            mininterval=1,
            smoothing=0.05,
        )

    def on_progress(self, stage: Stage) -> None:
        self._bar.update(stage.done - self._bar.n)

    def on_stage_end(self, stage: Stage) -> None:
        self._bar.close()


def printing(verbose: bool) -> AbstractContextManager[None]:
    """Print notes and progress within the block, from a launcher's main process alone."""
    return reporting_to(TerminalCallback()) if verbose and is_main_process() else nullcontext()


def show_table(header: Sequence[str], *rows: Sequence[str]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    # Piped output has no width to fit, and a label must not be cut.
    Console(width=None if sys.stdout.isatty() else 200, markup=False, emoji=False).print(table)


def describe_rows(read: LabelledRows, used: LabelledRows) -> list[str]:
    """Say which rows were read and which left out, with the first few as examples."""
    labels = f", {len(read.label_names):,} labels" if task_of(read.task).routes else ""
    lines = [f"Read {len(read):,} labelled rows from {read.source}: {read.task.replace('_', '-')}{labels}."]
    lines += [f"  {line}" for line in read.notes]
    if unlabelled := sum(item.reason == "blank label" for item in used.left_out):
        lines.append(f"  Unlabelled: {unlabelled:,} rows have a text and no label.")
    left_out: dict[tuple[str, str], list[int]] = {}
    for item in used.left_out:
        if item.reason != "blank label":
            left_out.setdefault((item.file, item.reason.split()[0]), []).append(item.row)
    for (file, cause), numbers in sorted(left_out.items()):
        listed = ", ".join(map(str, numbers[:_LISTED_ROWS])) + (", ..." if len(numbers) > _LISTED_ROWS else "")
        lines.append(f"  Left out, {cause}: {len(numbers):,} (row {listed}{f' of {file}' if file else ''}).")
    for index in range(min(len(used), _SHOWN_ROWS)):
        label = used.labels[index]
        spelt = " | ".join(task_of(used.task).names_in(label)) or label or "(none)"
        lines.append(f"  Row {used.numbers[index]}: {shown(used.text(index), 70)!r} -> {spelt}")
    return lines


def describe_split(sizes: dict[str, int], cross_fitted: bool, near_duplicates: int, chosen: int) -> list[str]:
    jobs = {"train": "train", "tuning": "calibrate", "certifying": "certify routing", "test": "test"}
    line = "Rows: " + ", ".join(f"{sizes[name]:,} to {job}" for name, job in jobs.items() if sizes[name]) + "."
    lines = [line + (" They are also judged out of fold, by models that never saw them." if cross_fitted else "")]
    if near_duplicates:
        lines.append(f"  Near-duplicates: {near_duplicates:,}. Each is held out with the row that it nearly repeats.")
    if chosen:
        lines.append(f"  Picked as hard: {chosen:,} rows. They train the model, and do not score it.")
    return lines


def show_inspection(summary: Json, description: list[str]) -> None:
    show(*description, f"  Used: {summary['used']:,}.")
    show(*(f"  Its {name} split: {count:,} rows." for name, count in summary["splits"].items()))
    counts = sorted(summary["labels"].items(), key=lambda item: -item[1])
    if counts:
        show_table(["Label", "Rows"], *((label, f"{count:,}") for label, count in counts[:_LISTED_LABELS]))
    if rest := counts[_LISTED_LABELS:]:
        show(f"There are {len(rest):,} more labels, which --json lists.")


def show_results(results: Results, invocation: Invocation | None = None, report: Path | None = None) -> None:
    """Print the scores, the verdict and the next step."""
    if results["metrics"]:
        show_table(*score_table(results))
    show(*summary_lines(results))
    if against := results.get("against"):
        show(against_sentence(against))
        for change in against.get("changed", [])[:_LISTED_ROWS]:
            answers = f"{change['before']} -> {change['after']}"
            show(f"  Row {change['row']}, {change['outcome']}: {shown(change['text'], 60)!r}: {answers}")
    if report:
        show("", f"Report: {report}")
    if step := next_step(results, invocation):
        show(f"To do next: {step.words}", *([f"Next:   {step.command}"] if step.command else []))


def show_comparison(results: Json) -> None:
    """Print each head's scores, and the difference of each pair."""
    heads = [["Head", f"Mean {metric_name(results['metric'])}", "Spread", "Each seed"]]
    for head, row in results["heads"].items():
        spread = "–" if row["spread"] is None else score_text(row["spread"])
        heads.append([head, score_text(row["mean"]), spread, " ".join(map(score_text, row["scores"]))])
    pairs = [["Pair", "Difference", "95% interval", "Verdict"]]
    for pair in results["differences"]:
        interval = "{:+.3f} to {:+.3f}".format(*pair["interval"]) if pair["interval"] else "–"
        pairs.append([f"{pair['first']} - {pair['second']}", f"{pair['difference']:+.3f}", interval, pair["verdict"]])
    show_table(*heads)
    show_table(*pairs)
    show(*(f"Caution: {for_caller(caution)}" for caution in results["cautions"]))


def show_prediction(text: Text, answer: Prediction) -> None:
    """Print one line with tabs between its cells, and then any further labels and reasons, indented."""
    if answer["label"] is None:
        print("(blank)\t\treview")
        return
    label = (" | ".join(answer["labels"]) or "(none)") if "labels" in answer else answer["label"]
    cells = [
        label,
        f"{answer['confidence' if 'labels' in answer else 'score']:.4f}",
        answer["decision"],
        shown(text, 80),
    ]
    print("\t".join(map(printable, cells + [flag for flag in ("novel", "truncated") if answer.get(flag)])))
    show(*(f"  {top['score']:.4f}  {top['label']}" for top in answer.get("top", [])))
    if unsure := [label for label, decision in answer.get("label_decisions", {}).items() if decision == "review"]:
        show(f"  To review: {'every label' if len(unsure) == len(answer['label_decisions']) else ', '.join(unsure)}")
    for side, sign in (("For", 1), ("Against", -1)):
        if words := [word for word in answer.get("words", [])[::sign][:_LISTED_WORDS] if sign * word["weight"] > 0]:
            show(f"  {side}: " + ", ".join(f"{word['word']} ({word['weight']:+.2f})" for word in words))
    if "layers" in answer:
        show("  Layers: " + ", ".join(f"{layer}: {share:.0%}" for layer, share in enumerate(answer["layers"], 1)))


def _describe_form(results: Results) -> list[str]:
    """Say what form an export took, and what that form cannot do."""
    export = results["export"]
    if export.get("static"):
        lines = [
            f"It also learnt from {export['unlabelled']:,} unlabelled texts."
            if export["unlabelled"]
            else "It loses less if it also learns from a few thousand texts like yours, given with `--unlabelled FILE`."
        ]
        if results["pairs"]:
            lines.append("It adds up the words of both texts, so it cannot compare one with the other.")
        if task_of(results["task"]).routes:
            lines.append("It knows a new topic only by its words, so it routes more such texts than the original does.")
        cautions = zip(results["caution_kinds"], results["cautions"], strict=True)
        return lines + [f"Caution: {text}" for kind, text in cautions if kind == "understated"]
    lines = [f"In fp32, the export's scores differ from the original's by at most {export['difference']:.1g}."]
    if "within" in export:
        form = f"The fastest form that `--within {export['within']:g}` allows is {export['precision']}"
        lines.append(f"{form}, with {'' if export['exits'] else 'no '}early exits.")
        for early in export["exits"]:
            place = f"after layer {early['layers']}" if early["layers"] else "at the static table"
            lines.append(f"  {early['share']:.1%} of texts leave {place}.")
        if export["exits"]:
            lines.append(f"A text goes through {export['mean_layers']:.1f} of {results['layers']} layers on average.")
        if export["obstacle"]:
            lines.append(f"Some exits could not be tried: {export['obstacle']}.")
    return lines


def describe_export(results: Results) -> list[str]:
    """Describe an ONNX export: what it loses beside the original, its form, and what it routes."""
    export = results["export"]
    lines = []
    if "metric" in export:
        form = "static" if export.get("static") else "fastest" if "within" in export else export["precision"]
        loss = 100 * (export["original"] - export["exported"])
        estimate = "training rows. That is an estimate from out-of-fold predictions: evaluate --against measures it"
        lines.append(
            f"The {form} form {'loses' if loss >= 0 else 'gains'} {abs(loss):.1f} points (standard "
            f"error {100 * export['standard_error']:.1f}): {metric_name(export['metric'])} is "
            f"{export['exported']:.3f}, against the original's {export['original']:.3f}, on {export['rows']:,} "
            f"{estimate if export.get('estimated') else 'new rows'}."
        )
    lines += map(for_caller, _describe_form(results))
    if "metric" in export and task_of(results["task"]).routes:
        lines.append(routing_sentence(results))
    if any(export.get("routed", ())):
        lines.append("The original routes about {:.0%} of texts, and this form {:.0%}.".format(*export["routed"]))
        if not export["routed"][0] and (routing := results.get("routing")) and routing.get("estimated"):
            lines.append("That need not make this form the better router, as its threshold is only an estimate.")
    return lines
