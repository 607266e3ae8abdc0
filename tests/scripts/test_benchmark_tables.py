"""The harness's statistics, draws and tables, on figures that are made up."""

import json
import random

import pytest
from scipy.stats import ttest_1samp

from benchmarks import UsageError
from benchmarks.cells import Cell, System
from benchmarks.comparisons import comparison, difference
from benchmarks.measures import rows
from benchmarks.measures.quality import score
from benchmarks.results import Results
from benchmarks.suites import NAMES, SETFIT_SETS, SUITES, data_set_of, planned
from benchmarks.tables import TABLES

from .. import tiny

OURS, ABLATED = System(), System.parse("epochs=0")


@pytest.fixture
def folder(tmp_path):
    every = tiny.tickets(700)
    every[:60] = [row | {"label": "rare"} if at % 10 == 0 else row for at, row in enumerate(every[:60])]
    tiny.write_csv(tmp_path / "train.csv", every[:600] + [row | {"text": row["text"].upper()} for row in every[:600]])
    tiny.write_csv(tmp_path / "test.csv", every[550:])
    return tmp_path


@pytest.fixture
def record(folder):
    """Adds cells to a results file, and gives that file as it is read afresh."""
    results = Results(folder / "results.jsonl")

    def add(cells, figures):
        for cell in cells:
            results.add(cell, figures(cell), folder)
        return Results(results.path)

    return add


def trial(folder, size=16, seed=0, suite="check", **parameters):
    return rows.Trial(suite, rows.DataSet("tickets"), (), size, seed, parameters, folder, folder, folder)


def test_a_system_has_one_name_however_it_is_typed():
    system = System.parse("""epochs=0  default @38a7dfb "recipe.cue_rows=(1, 2)" encoder=me/small""")
    assert System.parse(str(system)) == system == System.parse(" ".join(reversed(str(system).split(" ", 3))))
    assert system.parameters() == {"epochs": 0, "recipe.cue_rows": (1, 2), "encoder": "me/small"}
    for text in ("setfit epochs=0", "@a @b", "epochs = 0"):
        with pytest.raises(UsageError, match="not a system"):
            System.parse(text)


def test_check_covers_each_kind_of_task_and_every_planned_system_exists():
    cells = planned("check")
    kinds = {(data_set_of(cell).language, data_set_of(cell).task) for cell in cells}
    assert {language for language, _ in kinds} == {"English", "Chinese", "German"}
    assert {task for _, task in kinds} == {"single_label", "multi_label", "regression"}
    assert len(set(map(data_set_of, cells))) >= 10 and {16, 1000} <= {cell.size for cell in cells}
    assert all(SUITES[cell.suite].functions(cell.system) for name in NAMES for cell in planned(name))


def test_a_development_draw_reads_no_test_row_and_is_the_same_for_every_system(folder):
    (folder / "test.csv").unlink()
    draws = [rows.development_draw(trial(folder, seed=seed), 100) for seed in range(8)]
    assert rows.development_draw(trial(folder, epochs=0), 100) == draws[0] != draws[1]
    for draw in draws:
        assert (len(draw.labelled), len(draw.scored), len(draw.spare)) == (16, 100, 484)
        assert len({text.lower() for part in draw for text in rows.texts(part)}) == 600
        assert rows.labels(draw.labelled).count("rare") >= 2


def test_a_published_draw_keeps_test_rows_out_of_training_and_a_papers_split_is_followed(folder):
    draw = rows.few_shot_draw(trial(folder, size=3, suite="few-rows"))
    assert sorted(rows.labels(draw.labelled)) == sorted([*tiny.TOPICS, "rare"] * 3) and len(draw.scored) == 150
    assert {text.lower() for text in rows.texts(draw.labelled + draw.spare)}.isdisjoint(rows.texts(draw.scored))
    tiny.write_csv(folder / "train_3.csv", tiny.tickets(9))
    assert [row._asdict() for row in rows.few_shot_draw(trial(folder, size=3)).labelled] == tiny.tickets(9)


def test_each_task_is_scored_over_the_labels_that_the_rows_have():
    assert score("single_label", ["a", "a", "b"], ["a", "c", "b"]) == pytest.approx(100 * (2 / 3 + 1) / 2)
    assert score("multi_label", [["a"], ["a", "b"], []], [["a", "c"], ["a"], []]) == pytest.approx(50)
    assert [score("regression", [1, 2, 3], found) for found in ([1, 5, 99], [2, 2, 2])] == pytest.approx([100, 0])


def test_a_verdict_is_given_just_where_the_t_test_gives_one():
    generator, verdicts = random.Random(0), set()
    for _ in range(200):
        gaps = [generator.gauss(generator.choice([-1, 1]) + 0.5, 1) for _ in range(generator.randint(2, 12))]
        found, test = difference(gaps), ttest_1samp(gaps, 0)
        assert found.verdict == ("within noise" if test.pvalue > 0.05 else "better" if test.statistic > 0 else "worse")
        verdicts.add(found.verdict)
    assert len(verdicts) > 1 and difference([9.0]).verdict == difference([0.0, 0.0]).verdict == "within noise"


def test_pairing_shows_a_small_loss_among_scores_that_vary_widely_and_names_the_worst_draw(record):
    cells = planned("check", [ABLATED])
    levels = {cell.draw: random.Random(cell.draw).uniform(20, 95) for cell in cells}
    losses = {cell.draw: 0.5 for cell in cells} | {cells[3].draw: 4}
    record(planned("check", [OURS]), lambda cell: {"score": levels[cell.draw]})
    results = record(cells[:-1], lambda cell: {"score": levels[cell.draw] - losses[cell.draw]})
    lines = comparison(results, cells, OURS).splitlines()
    assert all(words in lines[2] for words in (f"| All | {len(cells) - 1} |", "| worse |", f"-4.0 ({cells[3].draw})"))
    assert lines[-1] == f"1 of {len(cells)} draws have no figures."


@pytest.mark.parametrize(("spread", "words"), [(0.1, "it is ahead"), (12, "no lead is shown")])
def test_a_lead_is_claimed_only_where_its_interval_shows_one_and_from_every_draw(record, spread, words):
    cells = [cell for cell in planned("few-rows") if cell.set in SETFIT_SETS and cell.size == 8]

    def figures(cell):
        return {"score": 60 if cell.system.peer else 60.5 + spread * (SETFIT_SETS.index(cell.set) - 1)}

    make = TABLES["few-rows"][1]
    partial = make(record(cells[1:], figures))
    assert "| The default | – | " in partial and "differs" not in partial
    assert "+0.50 ± " in (whole := make(record(cells[:1], figures))) and words in whole


def test_timed_cells_of_two_machines_never_share_a_table(record):
    first, second, *_ = planned("serving")
    path = record([first, second], lambda cell: {"rate": 111 if cell == first else 222}).path
    assert all(rate in TABLES["serving"][1](Results(path)) for rate in ("111", "222"))
    older, newer = map(json.loads, path.read_text().splitlines())
    path.write_text("".join(json.dumps(line) + "\n" for line in (older | {"machine": "x"}, newer)))
    assert "111" not in (table := TABLES["serving"][1](Results(path))) and "222" in table


def test_a_suite_without_a_score_compares_its_other_figures(record):
    cells = planned("trust", [ABLATED])[:4]
    record([cell._replace(system=OURS) for cell in cells], lambda _: {"routed": 50.0})
    assert "| routed | 4 | 50.0 | 40.0 | -10.00" in comparison(record(cells, lambda _: {"routed": 40.0}), cells, OURS)


def test_other_rows_and_a_broken_line_are_refused_by_name(record, folder, tmp_path_factory):
    results = record([Cell("check", "trec", OURS, 16, 0)], lambda _: {"score": 1})
    (other := tmp_path_factory.mktemp("data") / "trec").mkdir()
    tiny.write_csv(other / "train.csv", tiny.tickets(9))
    with pytest.raises(UsageError, match="does not hold the files"):
        results.check_rows(other)
    results.path.write_text(results.path.read_text() + '{"suite": "che')
    with pytest.raises(UsageError, match="Line 2"):
        Results(results.path)
