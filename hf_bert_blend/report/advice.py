"""The one thing to do next, with the command that does it."""

from pathlib import Path
from typing import NamedTuple

from ..base import shell
from ..base.records import Results
from ..io.project_store import is_project
from ..io.storage.folder import REPORT
from ..io.storage.invocation import Invocation, unused_path
from ..stats.dataset_shift import CHECKED_ROWS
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
_TRY_IT = (
    "try it on a file of real messages. These figures assume that they are like your rows, and predict says if not."
)


class Step(NamedTuple):
    words: str  # they follow "To do next:"
    command: str | None = None  # None where the rows are in Python, and no command could find them


def _again(
    words: str, invocation: Invocation | None, files: list[str], flags: list[str], in_place: bool = False
) -> Step:
    """Add the command that trains again, with more files and flags, to `words` that end by saying so."""
    if invocation and invocation.data:
        return Step(f"{words}.", shell.command(invocation.training_again(files, flags, in_place)))
    return Step(f"{words}{f', with {shell.command(flags)}' if flags else ''}.")


def checking_command(model: str | Path, pool: list[str]) -> str:
    """Spell the command that draws rows to check. `pool` is a file, and any flags that read it."""
    sheet = unused_path(Path(pool[0]).with_name("checked.csv" if pool[0].lower().endswith(".csv") else "checked.xlsx"))
    words = ["bert-blend", "review", model, "--input", *pool, "--output", sheet, "--random", "--rows", CHECKED_ROWS]
    return shell.command(words)


def _check_traffic(invocation: Invocation | None) -> Step:
    words = f"label {CHECKED_ROWS} of the unlabelled rows, drawn at random, and give them to calibrate."
    if not (invocation and invocation.pool) or is_project(Path(invocation.pool[0]).expanduser()):
        return Step(words)
    return Step(f"{words} This command draws them.", checking_command(invocation.folder, invocation.pool))


def _label_more(invocation: Invocation | None, count: int, at_random: bool) -> Step:
    purpose = "rows that are drawn at random, which show how good it is" if at_random else "rows"
    if not (invocation and invocation.pool):
        words = f"label about {count:,} more of your messages, taken at random. Add them to your rows, and train again"
        return _again(words, invocation, [], [], True)
    if is_project(Path(invocation.pool[0]).expanduser()):
        how = ', with "Ask only random rows" ticked' * at_random
        command = shell.command(["bert-blend", "label", "-o", invocation.pool[0]])
        return Step(f"answer {count:,} more {purpose}{how}. This command opens the project.", command)
    suffix = Path(invocation.pool[0]).suffix.lower()
    sheet = unused_path(Path(invocation.folder).parent / ("to_label.csv" if suffix == ".csv" else "to_label.xlsx"))
    typed = ["bert-blend", "review", invocation.folder, "--input", *invocation.pool, "--output", sheet, "--rows", count]
    choice = "draws them" if at_random else "picks those that would teach it the most"
    return Step(
        f"label {count:,} more {purpose}. This command {choice}.", shell.command(typed + ["--random"] * at_random)
    )


def _put_to_use(results: Results, invocation: Invocation | None) -> Step:
    routing = results.get("routing")
    is_useful = not routing or routing.get("routed")
    # Written examples can score far above the real messages. Unlabelled rows, or rows that calibrated it, show those.
    use = "put it to use." if "traffic" in results else _TRY_IT
    use = use if is_useful else "let it suggest labels, for a person to confirm."
    if not invocation:
        return Step(use)
    texts = ["your text", "the second text"][: 1 + results["pairs"]]
    output = unused_path(Path(invocation.folder).parent / "routed.xlsx")
    words = ["--input", *invocation.pool, "--output", output] if invocation.pool else texts
    return Step(use, shell.command(["bert-blend", "predict", invocation.folder, *words]))


def _random_rows_wanted(results: Results, routes_few: bool) -> int:
    """Count the random rows to add, where it is the fair rows that are too few, and not the rows as a whole."""
    rows = results["rows"]
    if not rows.get("chosen") or (results["metrics"] and not (results.get("out_of_fold") and routes_few)):
        return 0
    fair = rows["train"] - rows["chosen"]
    lacking = _ENOUGH_FAIR_ROWS - rows["test"] if results["metrics"] else _FIRST_FAIR_ROWS - fair
    return 0 if lacking <= 0 else -(-lacking // 50) * 50


def next_step(results: Results, invocation: Invocation | None) -> Step | None:
    """Choose what to do next. It is None where the cautions say that, or where a model is only scored and does well."""
    routing = results.get("routing")
    outlook = results.get("outlook")
    is_unlike = results.get("traffic", {}).get("unlike_share")
    if misses_target(results) or (is_unlike and routing and "train" not in results["rows"]):
        words = "set the threshold again on these rows, if they are like the texts that it will meet."
        command = (
            invocation
            and invocation.scored
            and shell.command(["bert-blend", "calibrate", invocation.folder, *invocation.scored])
        )
        return Step(words, command or None)
    if {"collapsed", "interrupted"} & set(results.get("caution_kinds", [])) or "train" not in results["rows"]:
        return None
    routes_few = bool(routing and routing.get("coverage", 0) < _ENOUGH_ROUTED)
    random_rows = _random_rows_wanted(results, routes_few)
    if not results["metrics"]:
        return _label_more(invocation, random_rows or _ROUND_ROWS, bool(random_rows or results.get("from_names")))
    is_useful = beats_a_guess(results)
    if is_useful and is_unlike:
        return _check_traffic(invocation)
    # A floor on each of many labels would keep every text for review.
    if is_useful and 0 < len(leaking := leaking_labels(results)) <= _MOST_FLOORS:
        label = leaking[0]["label"]
        words = f"if a missed {label!r} matters, make the model pass on every text that might be one. Train again"
        return _again(words, invocation, [], [f"--min-recall={label}={_USUAL_FLOOR}"])
    if results.get("twin_labels"):
        first, second = results["twin_labels"][0]["labels"]
        words = f"the model cannot tell {first!r} from {second!r}. If they are one label, merge them and train again"
        return _again(words, invocation, [], [], True)
    # Where more rows would bring much, many of the suspects are the model's own mistakes.
    many = max(_MANY_SUSPECTS, outlook["gain_if_doubled"] if outlook else 0) * results["rows"]["train"]
    if (suspects := results.get("suspects", 0)) >= max(many, _FEWEST_SUSPECTS):
        sheet = str(Path(invocation.folder if invocation else "", REPORT, SUSPECTS))
        words = f"{suspects:,} rows may have a wrong label. In {sheet}, put the right one in corrected_label"
        return _again(f"{words}, and train again with that file too", invocation, [sheet], [])
    if random_rows:
        return _label_more(invocation, random_rows, True)
    if not is_useful:
        return _label_more(invocation, _ROUND_ROWS, False)
    if outlook and outlook["gain_if_doubled"] >= _WORTHWHILE_GAIN and (routes_few or not routing):
        in_one_go = not (invocation and invocation.pool) and outlook["labels_to_target"]
        return _label_more(invocation, in_one_go or _ROUND_ROWS, False)
    return _put_to_use(results, invocation)
