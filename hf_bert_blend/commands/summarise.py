"""`bert-blend summarise`: what a file's rows are about, how that has moved, and what is new."""

from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from ..base import shell
from ..base.errors import BertBlendError
from ..base.options import MODEL, Device, Flag, Output, takes, typed_flags
from ..base.progress import announce
from ..base.records import Json
from ..inference.predictor import Predictor
from ..inference.topic_search import RowSample
from ..io.columns import require
from ..io.hub.revisions import Pinning
from ..io.options import ReadOptions, ReadSettings, one_or_several
from ..io.periods import PERIODS
from ..io.reading import open_texts, read_like
from ..io.reviewed import correction_columns
from ..io.storage.invocation import Invocation, unused_path
from ..io.storage.output_file import check_output_file, is_users, output_file
from ..io.storage.replacing import check_writable
from ..report.terminal import note, print_json, printing, show
from ..stats.dataset_shift import CHECKED_ROWS
from ..stats.new_topics import smallest_share
from ..summary.checked_rows import FEWEST_CHECKED, CheckedRows
from ..summary.findings import COMMAND, PAGE, WORKBOOK, findings_of
from ..summary.groups import read_groups
from ..summary.page import render_summary
from ..summary.predicted_file import FileRows, PredictedFile
from ..summary.shares import Shares
from ..summary.topic_sheets import describe_topics, sheets_in, write_topic_sheet
from ..summary.wording import Wording
from .teaching import teaching_command


@dataclass
class SummariseSettings(Pinning, ReadSettings):
    model: Annotated[str | Path | Predictor, MODEL]
    input: Annotated[object, Flag("The rows to sum up.", str, ("--input", "-i"), "FILE")]
    output_dir: Output
    _: KW_ONLY
    checked: Annotated[
        object, Flag("Rows of the input that `review --random` drew, with your labels.", str, metavar="FILE")
    ] = None
    since: Annotated[object, Flag("An earlier file to compare with.", str, metavar="FILE")] = None
    by: Annotated[
        Any, Flag("Split by this column, such as a channel or a date. Repeat it for several.", list[str], metavar="COL")
    ] = None
    period: Annotated[str | None, Flag("For dates: day, week or month. Without it, follows their span.")] = None
    day_first: Annotated[
        bool | None, Flag("How to read a date such as 03/04/2026.", names=("--day-first/--month-first",))
    ] = None
    device: Device = None
    verbose: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.by = one_or_several(self.by)
        if self.period not in (None, *PERIODS):
            raise BertBlendError(f"--period must be day, week or month, not {self.period!r}.")
        if not self.by and (self.period or self.day_first is not None):
            raise BertBlendError("That option is for dates. Name their column with --by.")


def _read(predictor: Predictor, settings: SummariseSettings, sheets: list[Path]) -> tuple[PredictedFile, Json]:
    """Run the model over the input, and return the findings. Every file is checked before the model reads a row."""
    source = open_texts(settings.input, ReadOptions(**settings.reading()), predictor.columns)
    table = source.table
    announce(*table.notes)
    rows = FileRows(source, [require(table, column) for column in settings.by])
    groupings = [
        read_groups(table.columns[index], cells, settings.period, settings.day_first, len(rows.cells) == 1)
        for index, cells in rows.cells.items()
    ]
    inherited = ReadOptions(**settings.reading(), inherited=True)
    checked = earlier = None
    if settings.checked is not None:
        columns = predictor.config.get("columns")
        labelled = read_like(settings.checked, inherited, columns, predictor.task.name, predictor.labels, "test")
        checked = CheckedRows(predictor, labelled, rows)
    elif any(table.values[index] for index in correction_columns(table)):
        announce(f"The labels in {table.name} are not used. If they are a random sample, give it as --checked too.")
    if settings.since is not None:
        earlier_rows = FileRows(open_texts(settings.since, inherited, predictor.columns))
        announce(*(f"{earlier_rows.name}: {doubt}" for doubt in earlier_rows.source.table.doubts))
        earlier = PredictedFile(predictor, earlier_rows)

    reference = earlier.sample if earlier else RowSample.kept(predictor)
    file = PredictedFile(predictor, rows, reference)
    searched = len(file.sample.searchable(reference))
    return file, findings_of(Shares(predictor, file, checked), earlier, groupings) | {
        "new_topics": list(describe_topics(predictor, file, sheets, groupings)),
        "smallest_topic": smallest_share(searched, len(reference.rows)) if searched else None,
    }


@takes(SummariseSettings)
def summarise(settings: SummariseSettings) -> Json:
    """Write a page and a workbook on the input's shares and new topics into `output_dir`, and return the findings.

    `input`, `checked` and `since` are anything that `read_dataset` takes.

    Returns:
        rows, blank, checked: Counts of the rows with a text, without one, and in the random sample.
        basis: `checked`, `corrected` or `counted`: by a checked sample, by the known mistakes, or by counting.
        shares: For each label: `share`, `interval` and `counted`. Where there is no range, the interval is `[0, 1]`.
        mean: For a regression: `value`, `interval` (or null) and `counted`.
        rows_to_halve_margin: How many more to check.
        new_topics: Each with `rows` (their numbers in your file), `size`, `share`, `interval`, `keywords`, `examples`,
            `mistaken_for`, `mistaken_share` and `sheet`. Its `splits` has, for each `by`, the `column` and the
            `groups`, each with the topic's `share`, `interval` and `size` there, and whether that is `higher` than
            elsewhere.
        since: `source` (null for the model's rows), `rows` and, in `changes`, each label's `earlier`, `change`,
            `interval`, `direction` (`up`, `down` or null), `through_new_topic` (a rise that was not called one) and
            `answers_moved` (the direction of a change that it cannot tell).
        by: `column`, `period`, `trends` and `groups`, each with the first keys above and its `differences` from the
            rest.
        splits: The same for every column that was given as `by`. The key `by` repeats the first.
        other: The label in `shares` for texts that fit none, or null.
        source, task, labels: The input's name, the model's task, and its labels with any that only the checked rows
            have.
        held_out_rows: How many rows measured the model's mistakes.
        smallest_topic: About the least share at which a new topic could be found, or null where there was no search.
        cautions: Sentences for a person to read.
    """
    from ..summary.workbook import write_summary_workbook

    folder = Path(settings.output_dir).expanduser()
    check_writable(folder)
    sheets = sheets_in(folder)[1]
    for source in (settings.input, settings.checked, settings.since):
        for path in (folder / PAGE, folder / WORKBOOK, *sheets):
            check_output_file(path, source)
    model = settings.model
    predictor = model if isinstance(model, Predictor) else Predictor.for_one_job(model)
    with printing(settings.verbose):
        file, findings = _read(predictor, settings, sheets)
    wording = Wording(findings)
    # All are whole before any takes its place, and the workbooks, which may be open in Excel, go first.
    with ExitStack() as stack:
        page = stack.enter_context(output_file(folder / PAGE, note))
        page.write_text(render_summary(wording), encoding="utf-8", errors="replace")
        write_summary_workbook(stack.enter_context(output_file(folder / WORKBOOK, note)), wording)
        for (_, members), path in zip(file.topics, sheets, strict=False):
            sheet = stack.enter_context(output_file(path, note))
            write_topic_sheet(sheet, predictor, file.rows, ReadOptions(**settings.reading()), members)
    for path in sheets[len(file.topics) :]:
        if not is_users(path):  # as it may have become while the model was reading
            path.unlink(missing_ok=True)
    flags = typed_flags(settings, without=("model", "input", "output_dir", "checked", "verbose"))
    Invocation(str(folder), flags=flags or []).save(folder, COMMAND)
    return findings


def _next_steps(given: SummariseSettings, findings: Json) -> list[str]:
    """Give the commands that teach the model a new topic, and that draw a sample to check."""
    folder = Path(given.output_dir)
    reading = typed_flags(ReadSettings(**given.reading())) or []
    lines = []
    if topics := findings["new_topics"]:
        sheets = [*map(str, sheets_in(folder)[0]), *(str(folder / topic["sheet"]) for topic in topics)]
        words = teaching_command(str(given.model), sheets)
        lines += [
            "To teach the model a new topic, fill corrected_label in its sheet. Then:",
            f"  {shell.command(words)}",
        ]
    if given.checked is None and findings["rows"] >= FEWEST_CHECKED:
        sheet = unused_path(folder / ("checked.xlsm" if str(given.input).endswith(".xlsm") else "checked.xlsx"))
        count = min(CHECKED_ROWS, findings["rows"])
        words = ["bert-blend", "review", str(given.model), "--input", str(given.input), "--output", str(sheet)]
        lines += [
            "For figures that assume nothing, label a random sample, and give it as --checked.",
            f"Next: {shell.command([*words, '--random', '--rows', count, *reading])}",
        ]
    return lines


def run(given: SummariseSettings, as_json: bool) -> None:
    """Say what share of a file each label has, what has changed, and what is new."""

    findings = summarise(**vars(given))
    page, workbook = (Path(given.output_dir, name) for name in (PAGE, WORKBOOK))
    note(*(f"Caution: {caution}" for caution in findings["cautions"]))
    if as_json:
        print_json({"page": str(page), "workbook": str(workbook), **findings})
        return
    wording = Wording(findings)
    show(*wording.headlines(), "", *wording.trust()[:2], "", f"Wrote {page} and {workbook}.")
    show(*_next_steps(given, findings))
