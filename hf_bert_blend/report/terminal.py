"""Words for the terminal. The user's text is never read as markup, and never sent as a control code."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from ..base.errors import for_caller
from ..base.progress import Callback, Stage, reporting_to
from ..base.records import Baseline, Comparison, Inspection, Prediction, Results, WordWeight
from ..base.tasks import task_of
from ..base.texts import Text, shown
from ..io.rows import LabelledRows
from ..io.storage.invocation import Invocation
from .advice import next_step
from .results import metric_name
from .verdict import against_sentence, good_for, routing_sentence, verdict

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LISTED_ROWS = 8
_SHOWN_ROWS = 3
_WORD_STYLES = ((0.5, "bold black on green"), (0.15, "green"), (-0.15, ""))  # by its share of the largest weight


def printable(text: object) -> str:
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
    """Within the block, notes and progress are printed, by a launcher's main process alone."""
    return reporting_to(TerminalCallback()) if verbose and is_main_process() else nullcontext()


def _print_rich(renderable: object, soft_wrap: bool = False) -> None:
    from rich.console import Console

    # Piped output has no width to fit, and a label must not be cut.
    Console(width=None if sys.stdout.isatty() else 200).print(renderable, soft_wrap=soft_wrap)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text as RichText

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(RichText(printable(cell)) for cell in row))
    _print_rich(table)


def describe_rows(read: LabelledRows, used: LabelledRows) -> list[str]:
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
        lines.append(f"  Picked for review: {chosen:,} rows, which train the model and do not score it.")
    return lines


def show_inspection(summary: Inspection, description: list[str], most: int = 20) -> None:
    show(*description, f"  Used: {summary['used']:,}.")
    show(*(f"  Its {name} split: {count:,} rows." for name, count in summary["splits"].items()))
    counts = sorted(summary["labels"].items(), key=lambda item: -item[1])
    if counts:
        rest = [(f"and {len(counts) - most:,} more (--json lists them)", "")] if len(counts) > most else []
        show_table(["Label", "Rows"], [(label, f"{count:,}") for label, count in counts[:most]] + rest)


def show_results(results: Results, given: Invocation | None = None, report: Path | None = None) -> None:
    if results["metrics"]:
        systems: dict[str, Results | Baseline] = {"This model": results}
        systems |= {
            {"commonest": "Commonest answer", "keywords": "Keyword model"}[k]: v
            for k, v in results["yardsticks"].items()
        }
        rows = [
            [metric_name(name)]
            + ["{:.3f} ({:.3f} to {:.3f})".format(s["metrics"][name], *s["intervals"][name]) for s in systems.values()]
            for name in results["metrics"]
        ]
        show_table(["Score (95% interval)", *systems], rows)
    show(good_for(results), *verdict(results))
    if "against" in results:
        show(against_sentence(results["against"]))
        for change in results["against"].get("changed", [])[:_LISTED_ROWS]:
            answers = f"{change['before']} -> {change['after']}"
            show(f"  Row {change['row']}, {change['outcome']}: {shown(change['text'], 60)!r}: {answers}")
    show(*(f"Caution: {for_caller(caution)}" for caution in results["cautions"]))
    if report:
        show("", f"Report: {report}")
    if step := next_step(results, given):
        show(step.words, *([f"Next:   {step.command}"] if step.command else []))


def show_comparison(results: Comparison) -> None:
    show_table(
        ["Head", f"Mean {metric_name(results['metric'])}", "Spread", "Each seed"],
        [
            [head, f"{row['mean']:.3f}", "–" if row["spread"] is None else f"{row['spread']:.3f}"]
            + [" ".join(f"{score:.3f}" for score in row["scores"])]
            for head, row in results["heads"].items()
        ],
    )
    show_table(
        ["Pair", "Difference", "95% interval", "Verdict"],
        [
            [f"{row['first']} - {row['second']}", f"{row['difference']:+.3f}"]
            + ["{:+.3f} to {:+.3f}".format(*row["interval"]) if row["interval"] else "–", row["verdict"]]
            for row in results["differences"]
        ],
    )
    show(*(f"Caution: {for_caller(caution)}" for caution in results["cautions"]))


def show_prediction(text: Text, found: Prediction) -> None:
    """One line, its cells apart by tabs; then any further labels and reasons, indented."""
    if found["label"] is None:
        print("(blank)\t\treview")
        return
    label = (" | ".join(found["labels"]) or "(none)") if "labels" in found else found["label"]
    cells = [label, f"{found.get('confidence', found['score']):.4f}", found["decision"], shown(text, 80)]
    print("\t".join(map(printable, cells + [mark for mark in ("novel", "truncated") if found.get(mark)])))
    show(*(f"  {top['score']:.4f}  {top['label']}" for top in found.get("top", [])))
    if unsure := [label for label, decision in found.get("label_decisions", {}).items() if decision == "review"]:
        show(f"  To review: {'every label' if len(unsure) == len(found['label_decisions']) else ', '.join(unsure)}")
    if "words" in found:
        _show_reasons(text, found["words"])
    if "layers" in found:
        show("  Layers: " + ", ".join(f"{layer}: {share:.0%}" for layer, share in enumerate(found["layers"], 1)))


def _show_reasons(text: Text, words: list[WordWeight]) -> None:
    from rich.text import Text as RichText

    strongest = max((abs(word["weight"]) for word in words), default=0) or 1
    for part, whole in enumerate([text] if isinstance(text, str) else text):
        whole = whole.strip()
        line = RichText("  ")
        done = 0
        for word in sorted((word for word in words if word["part"] == part), key=lambda word: word["start"]):
            strength = word["weight"] / strongest
            style = next((style for least, style in _WORD_STYLES if strength > least), "red")
            line.append(printable(shown(whole[done : word["start"]], 20)))
            line.append(printable(word["word"]), style=style)
            done = word["end"]
        _print_rich(line, soft_wrap=True)
    show("  For: " + ", ".join(f"{word['word']} ({word['weight']:+.2f})" for word in words[:5] if word["weight"] > 0))


def _describe_fastest(results: Results) -> list[str]:
    check = results["export"]
    layers = results["layers"]
    unit = "point" if check["within"] == 1 else "points"
    form = f"The fastest form within {check['within']:g} {unit} is {check['precision']}"
    untried = [f"Some exits could not be tried: {check['obstacle']}."] if check["obstacle"] else []
    if not check["exits"]:
        return [f"{form}, with no early exits.", *untried]
    shares = ", ".join(
        f"{found['share']:.1%} " + (f"after {found['layers']}" if found["layers"] else "at the static table")
        for found in check["exits"]
    )
    return [
        f"{form}, with early exits. A text goes through {check['mean_layers']:.1f} of the {layers} layers on average.",
        f"Texts that leave early, by layers passed: {shares}.",
        *untried,
    ]


def _describe_static(results: Results) -> list[str]:
    check = results["export"]
    loss = 100 * (check["original"] - check["exported"])
    rows = "rows, each judged unseen" if check["estimated"] else "new rows"
    lines = [
        f"The static form {'loses' if loss >= 0 else 'gains'} {abs(loss):.1f} points (standard error "
        f"{100 * check['standard_error']:.1f}): {metric_name(check['metric'])} is {check['exported']:.3f}, against the "
        f"original's {check['original']:.3f}, on {check['rows']:,} {rows}.",
        f"It also learnt from {check['unlabelled']:,} unlabelled texts."
        if check["unlabelled"]
        else "It loses less if it also learns from a few thousand texts like yours, given with `--unlabelled FILE`.",
    ]
    kinds = zip(results["caution_kinds"], results["cautions"], strict=True)
    lines += [f"Caution: {text}" for kind, text in kinds if kind == "understated"]
    if results["pairs"]:
        lines.append("It adds up the words of both texts, so it cannot compare one with the other.")
    if task_of(results["task"]).routes:
        lines.append(routing_sentence(results))
        lines.append("It knows a new topic only by its words, so it routes more such texts than the original does.")
    return lines


def describe_export(results: Results) -> list[str]:
    check = results["export"]
    shares = "The original routes about {:.0%} of texts, and this form {:.0%}."
    routed = [shares.format(*check["routed"])] if any(check.get("routed", ())) else []
    if check.get("static"):
        return _describe_static(results) + routed
    lines = [f"In fp32, the export's scores differ from the original's by at most {check['difference']:.1g}."]
    if "within" in check:
        lines += _describe_fastest(results)
    if "metric" in check:
        form, remedy = ("In this form", "evaluate --against") if "within" in check else ("In int8", "--data")
        error = f" (standard error {100 * check['standard_error']:.1f} points)" if "within" in check else ""
        estimate = f" That is an estimate from out-of-fold predictions: {remedy} measures it."
        lines.append(
            f"{form}, {metric_name(check['metric'])} is {check['exported']:.3f}, against the original's "
            f"{check['original']:.3f}{error}, on {check['rows']:,} rows.{estimate if check.get('estimated') else ''}"
        )
        if task_of(results["task"]).routes:
            lines.append(routing_sentence(results))
    return lines + routed
