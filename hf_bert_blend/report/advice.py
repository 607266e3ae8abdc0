"""The one thing to do next, with the command that does it."""

from pathlib import Path
from typing import NamedTuple

from ..base import shell
from ..base.records import Results
from ..io.project_store import is_project
from ..io.storage.folder import REPORT
from ..io.storage.invocation import Invocation, unused_path
from .verdict import beats_a_guess, leaking_labels, misses_target

SUSPECTS = "suspects.csv"
_ENOUGH_ROUTED = 0.75
_MANY_SUSPECTS = 0.02
_FEWEST_SUSPECTS = 5
_WORTHWHILE_GAIN = 0.01
_ROUND_ROWS = 100
_ENOUGH_FAIR_ROWS = 300
_FIRST_FAIR_ROWS = 60  # they give a score, and can show the default target
_USUAL_FLOOR = 0.9
_MOST_FLOORS = 3


class Step(NamedTuple):
    words: str
    command: str | None = None  # None where the rows are in Python, and no command could find them


def _again(words: str, given: Invocation | None, files: list[str], flags: list[str], in_place: bool = False) -> Step:
    """`words` end with training again."""
    if given and given.data:
        return Step(f"{words}.", shell.command(given.training_again(files, flags, in_place)))
    return Step(f"{words}{f', with {shell.command(flags)}' if flags else ''}.")


def _label_more(given: Invocation | None, count: int, at_random: bool) -> Step:
    purpose = "rows that are drawn at random, which show how good it is" if at_random else "rows"
    if not (given and given.pool):
        words = f"label about {count:,} more of your messages, taken at random. Add them to your rows, and train again"
        return _again(words, given, [], [], True)
    if is_project(Path(given.pool[0]).expanduser()):
        how = ', with "Ask only random rows" ticked' * at_random
        command = shell.command(["bert-blend", "label", "-o", given.pool[0]])
        return Step(f"answer {count:,} more {purpose}{how}. This command opens the project.", command)
    suffix = Path(given.pool[0]).suffix.lower()
    sheet = unused_path(Path(given.folder).parent / ("to_label.csv" if suffix == ".csv" else "to_label.xlsx"))
    typed = ["bert-blend", "review", given.folder, "--input", *given.pool, "--output", sheet, "--rows", count]
    choice = "draws them" if at_random else "picks those that would teach it the most"
    return Step(
        f"label {count:,} more {purpose}. This command {choice}.", shell.command(typed + ["--random"] * at_random)
    )


def _put_to_use(results: Results, given: Invocation | None) -> Step:
    routing = results.get("routing")
    is_useful = not routing or routing.get("routed")
    use = "put it to use." if is_useful else "let it suggest labels, for a person to confirm."
    if not given:
        return Step(use)
    texts = ["your text", "the second text"][: 1 + results["pairs"]]
    output = unused_path(Path(given.folder).parent / "routed.xlsx")
    words = ["--input", *given.pool, "--output", output] if given.pool else texts
    return Step(use, shell.command(["bert-blend", "predict", given.folder, *words]))


def _random_rows_wanted(results: Results, routes_few: bool) -> int:
    """Where it is the fair rows that are too few, and not the rows as a whole."""
    rows = results["rows"]
    if not rows.get("chosen") or (results["metrics"] and not (results.get("out_of_fold") and routes_few)):
        return 0
    fair = rows["train"] - rows["chosen"]
    lacking = _ENOUGH_FAIR_ROWS - rows["test"] if results["metrics"] else _FIRST_FAIR_ROWS - fair
    return 0 if lacking <= 0 else -(-lacking // 50) * 50


def _step(results: Results, given: Invocation | None) -> Step | None:
    kinds = results.get("caution_kinds", [])
    routing = results.get("routing")
    outlook = results.get("outlook")
    if misses_target(results):
        words = "set the threshold again on these rows, if they are like the texts that it will meet."
        command = given and given.scored and shell.command(["bert-blend", "calibrate", given.folder, *given.scored])
        return Step(words, command or None)
    if "collapsed" in kinds or "interrupted" in kinds or "train" not in results["rows"]:
        return None
    routes_few = bool(routing and routing.get("coverage", 0) < _ENOUGH_ROUTED)
    random_rows = _random_rows_wanted(results, routes_few)
    if not results["metrics"]:
        return _label_more(given, random_rows or _ROUND_ROWS, bool(random_rows or results.get("from_names")))
    is_useful = beats_a_guess(results)
    # A floor on each of many labels would keep every text for review.
    if is_useful and 0 < len(leaking := leaking_labels(results)) <= _MOST_FLOORS:
        label = leaking[0]["label"]
        words = f"if a missed {label!r} matters, make the model pass on every text that might be one. Train again"
        return _again(words, given, [], [f"--min-recall={label}={_USUAL_FLOOR}"])
    if results.get("twin_labels"):
        first, second = results["twin_labels"][0]["labels"]
        words = f"the model cannot tell {first!r} from {second!r}. If they are one label, merge them and train again"
        return _again(words, given, [], [], True)
    # Where more rows would bring much, many of the suspects are the model's own mistakes.
    many = max(_MANY_SUSPECTS, outlook["gain_if_doubled"] if outlook else 0) * results["rows"]["train"]
    if (suspects := results.get("suspects", 0)) >= max(many, _FEWEST_SUSPECTS):
        sheet = str(Path(given.folder if given else "", REPORT, SUSPECTS))
        words = f"{suspects:,} labels look wrong. In {sheet}, put the right one for each in corrected_label"
        return _again(f"{words}, and train again with that file too", given, [sheet], [])
    if random_rows:
        return _label_more(given, random_rows, True)
    if not is_useful:
        return _label_more(given, _ROUND_ROWS, False)
    if outlook and outlook["gain_if_doubled"] >= _WORTHWHILE_GAIN and (routes_few or not routing):
        in_one_go = not (given and given.pool) and outlook["labels_to_target"]
        return _label_more(given, in_one_go or _ROUND_ROWS, False)
    return _put_to_use(results, given)


def next_step(results: Results, given: Invocation | None) -> Step | None:
    """None where the cautions say what to do, and for a model that is only being scored and does well."""
    step = _step(results, given)
    return step and step._replace(words=f"To do next: {step.words}")
