"""The verdict follows from the figures beside it, and its next step runs."""

import html
import json
import random
import re
import shutil

import pytest

from hf_bert_blend import BertBlendError, Predictor, calibrate, evaluate, read_dataset, train
from hf_bert_blend.report.page import Sources, render_page
from hf_bert_blend.report.verdict import good_for, verdict

from .. import tiny
from ..files import lines_of


def first_screen(folder):
    page = (folder / "report" / "index.html").read_text()
    return html.unescape(re.sub("<[^>]+>", "", page[page.index('<section id="verdict"') : page.index("</section>")]))


def flipped(count, every):
    rows = tiny.tickets(count)
    for row in rows[::every]:
        row["label"] = next(name for name in tiny.TOPICS if name != row["label"])
    return rows


def test_a_missed_target_is_the_headline_and_the_step_mends_it(router, tmp_path, command, follow):
    model = shutil.copytree(router, tmp_path / "my model")
    data = tiny.write_csv(tmp_path / "new.csv", tiny.tickets(300, seed=5, noise=0.5))
    said = command("evaluate", model, data, "-o", tmp_path / "scores").out
    for text in (first_screen(tmp_path / "scores"), said):
        assert "It misses its target" in text and "Good for" not in text
    assert "Every text goes to review" in follow(said).out


def test_templated_rows_do_not_vouch_for_each_other(encoder, tmp_path):
    generator = random.Random(0)
    labels = {row["text"]: generator.choice("ab") for row in tiny.tickets(70)}
    rows = [{"text": f"{text} {copy}", "label": label} for text, label in labels.items() for copy in range(4)]
    results = train(rows, tmp_path, encoder=encoder, epochs=0, verbose=False)
    low, high = results["intervals"]["accuracy"]
    assert low < 0.5 < high and high - low > 0.18
    assert results["rows"]["near_duplicates"] >= 210 and "near_duplicates" in results["caution_kinds"]
    assert "Not ready for use" in first_screen(tmp_path)


def test_a_customers_rows_do_not_vouch_for_each_other(encoder, tmp_path, command):
    generator, rows = random.Random(0), []
    for who in range(40):
        habit, label = " ".join(generator.sample(tiny.CHARACTERS[:26], 3)), generator.choice("ab")
        rows += [{"who": who, "text": f"{tiny.sentence(generator, 'login')} {habit}", "label": label} for _ in range(8)]
    data = tiny.write_csv(tmp_path / "rows.csv", rows)
    options = ["-o", tmp_path / "m", "--overwrite", "--encoder", encoder, "--epochs", 0, "--json"]
    mixed, apart = (json.loads(command("train", data, *options, *more).out) for more in ([], ["--group", "who"]))
    assert apart["intervals"]["accuracy"][0] < 0.5 < mixed["intervals"]["accuracy"][0]


def test_one_set_of_predictions_lies_behind_the_figures_the_tables_and_the_suspects(encoder, tmp_path):
    results = train(flipped(240, 16), tmp_path, encoder=encoder, epochs=1, verbose=False)
    rows, correct = results["rows"]["test"], results["routing_evidence"]["correct"]
    misses = {row["label"]: round(row["rows"] * (1 - row["recall"])) for row in results["per_label"]}
    assert rows == len(correct) == results["routing"]["certifying_rows"] == 240
    assert sum(misses.values()) == rows - sum(correct) == round(rows * (1 - results["metrics"]["accuracy"]))
    suspects = [line["label"] for line in lines_of(tmp_path / "report/suspects.csv")]
    assert len(suspects) == results["suspects"] > 0
    assert all(suspects.count(label) <= count for label, count in misses.items())


def test_the_verdict_quotes_its_figure_and_names_the_labels_that_are_never_found(encoder, tmp_path):
    generator = random.Random(0)
    rows = [
        row | {"labels": row["labels"] + ["whim"] * (generator.random() < 0.02)} for row in tiny.tagged_tickets(200)
    ]
    results = train(rows, tmp_path, encoder=encoder, epochs=0, target_precision=0.99, verbose=False)
    assert f"is {results['metrics']['macro_f1']:.2f} (likely" in first_screen(tmp_path)
    assert "It never finds 1 of the 4 labels: 'whim'" in first_screen(tmp_path)
    assert "was taken for" in (tmp_path / "report/index.html").read_text()
    assert results["routing"]["certified"] is False


def test_a_regressions_error_has_its_scale(pricer):
    assert "The true values run from 10,000.5 to 30,000.5" in first_screen(pricer)


def test_a_weak_models_mistakes_are_not_suspects(encoder, tmp_path):
    results = train(tiny.tickets(300, noise=0.8), tmp_path, encoder=encoder, epochs=0, verbose=False)
    assert results["metrics"]["accuracy"] < 0.6 and results["suspects"] <= 6


def test_suspects_are_corrected_in_place_and_a_confirmed_one_does_not_return(encoder, tmp_path, command, follow):
    rows = [{"message": f"={row['text']}", "kind": row["label"]} for row in flipped(300, 20)]
    files = [tiny.write_csv(tmp_path / name, part) for name, part in (("a.csv", rows[:150]), ("b.csv", rows[150:]))]
    options = ["--text", "message", "--label", "kind", "--encoder", encoder, "--epochs", 0]
    said = command("train", *files, "-o", tmp_path / "m", *options).out
    assert said.partition("Next:")[2].strip() in first_screen(tmp_path / "m")
    lines = lines_of(sheet := tmp_path / "m/report/suspects.csv")
    for line in lines:
        assert f"'{lines_of(tmp_path / line['file'])[int(line['row']) - 2]['message']}" == line["text"]
        line["corrected_label"] = line["suggested_label"]
    lines[0]["corrected_label"], lines[1]["corrected_label"] = lines[0]["label"], ""
    tiny.write_csv(sheet, lines)

    assert f"{len(lines) - 1} label(s) were checked, and {len(lines) - 2} row(s) change" in follow(said).err
    again = [line["text"] for line in lines_of(tmp_path / "m-2/report/suspects.csv")]
    assert lines[1]["text"] in again and not {line["text"] for line in lines[:1] + lines[2:]} & set(again)
    assert json.loads((tmp_path / "m-2/results.json").read_text())["rows"]["train"] == 300


@pytest.mark.parametrize(
    ("rows", "checked", "expected"),
    [
        ([("one", "a;b"), ("two", "b")], {"label": "a | b", "corrected_label": "(none)"}, [(), ("b",)]),
        ([("one", "a;b"), ("two", "b")], {"label": "a", "corrected_label": ""}, [("a",), ("b",)]),
        ([("one", 1.23456), ("two", 2.5)], {"label": "1.23", "corrected_label": ""}, [1.23456, 2.5]),
        ([("one", 1.23456), ("two", 2.5)], {"label": "1.23", "corrected_label": "4"}, [4, 2.5]),
    ],
)
def test_checked_suspects_are_read_for_every_task(tmp_path, rows, checked, expected):
    data = tiny.write_csv(tmp_path / "rows.csv", [{"text": text, "label": label} for text, label in rows])
    sheet = tiny.write_csv(tmp_path / "suspects.csv", [{"row": 2, "text": "one", "suggested_label": "b", **checked}])
    assert read_dataset([data, sheet], label_sep=";" if isinstance(rows[0][1], str) else None).labels == expected


def test_calibrating_again_gives_the_same_and_keeps_the_suspects(frozen, tmp_path):
    shutil.copytree(frozen, tmp_path, dirs_exist_ok=True)
    rows = tiny.tickets(400, seed=5, noise=0.02)
    first, *later = (calibrate(tmp_path, rows, verbose=False) for _ in range(3))
    for results in later:
        assert results["routing"] == first["routing"] | {
            "threshold": pytest.approx(first["routing"]["threshold"], abs=1e-5)
        }
        assert results["calibration"]["temperature"] == pytest.approx(first["calibration"]["temperature"], rel=1e-4)
    known = {row["text"] for row in tiny.tickets(400)}
    fresh = [row for row in rows if row["text"] not in known]
    assert "overlap" not in evaluate(tmp_path, fresh, verbose=False)["caution_kinds"]
    assert lines_of(tmp_path / "report/suspects.csv")[0]["text"] in (tmp_path / "report/index.html").read_text()


def test_calibrating_on_another_models_labels_is_refused(router):
    before = (router / "config.json").read_bytes()
    with pytest.raises(BertBlendError, match="a label that the model lacks, such as '0'"):
        calibrate(router, [row | {"label": at % 3} for at, row in enumerate(tiny.tickets(300, 5))], verbose=False)
    assert (router / "config.json").read_bytes() == before


def test_a_rename_is_not_taken_for_a_better_model(frozen, tmp_path):
    def renamed(rows):
        return [row | {"label": row["label"].replace("billing", "payments")} for row in rows]

    config = shutil.copytree(frozen, tmp_path / "new") / "config.json"
    config.write_text(config.read_text().replace('"billing"', '"payments"'))
    results = evaluate(tmp_path / "new", renamed(tiny.tickets(90, 5)), against=frozen, verbose=False)
    assert results["against"]["verdict"] == "no difference shown" and results["against"]["other"] > 0.9
    assert "only this one has 'payments', and only the other has 'billing'" in " ".join(results["cautions"])


def test_a_rare_label_that_cannot_be_learnt_is_neither_suspect_nor_passed_over(encoder, tmp_path, command):
    rows = [row | {"label": "usual" if at % 26 else "rare"} for at, row in enumerate(tiny.tickets(520))]
    said = command(
        "train", tiny.write_csv(tmp_path / "rows.csv", rows), "-o", tmp_path / "m", "--encoder", encoder, "--epochs", 0
    ).out
    assert json.loads((tmp_path / "m/results.json").read_text())["suspects"] <= 6  # of its 20 rows
    assert "Not ready for use" in said and "To do next: label" in said and "could be routed" not in said


def test_a_label_that_the_model_gives_too_seldom_is_no_drift(encoder, tmp_path, command):
    generator = random.Random(0)
    rows = [row | {"label": "whim"} if generator.random() < 0.2 else row for row in tiny.tickets(400)]
    data = tiny.write_csv(tmp_path / "rows.csv", rows)
    train(data, tmp_path / "m", encoder=encoder, epochs=0, verbose=False)
    done = command("predict", tmp_path / "m", "--input", data)
    assert done.out.count("whim") < 30 and "Drift" not in done.err


def scored(router, **changes):
    """The router's results, as if it had scored otherwise and routed nothing."""
    results = json.loads((router / "results.json").read_text()) | {"routing": None}
    for name, value in changes.items():
        results["metrics"][name], results["intervals"][name] = value, [value - 0.01, value + 0.01]
    return results


def test_a_model_that_a_keyword_model_leaves_far_behind_is_not_fit_for_use(router):
    assert good_for(scored(router, macro_f1=0.9)).startswith("Good for suggesting labels")
    assert good_for(scored(router, macro_f1=0.5)).startswith("Not fit for use: a plain keyword model scores")
    seldom = scored(router, macro_f1=0.5, accuracy=0.08)
    del seldom["yardsticks"]["keywords"]
    assert good_for(seldom).startswith("Not fit for use: it is right on only 8.0% of rows")


def test_it_is_said_where_the_commonest_label_does_better(router):
    assert "commonest label is right more often" in " ".join(verdict(scored(router, accuracy=0.2)))
    assert "commonest label is right more often" not in " ".join(verdict(scored(router, accuracy=0.9)))


@pytest.mark.parametrize("accuracy", [0.8625, 0.8635, 0.1235, 0.9995])
def test_a_sentence_and_a_table_round_a_figure_alike(router, accuracy):
    in_sentence = re.search(r"([\d.]+)% of", verdict(scored(router, accuracy=accuracy))[0])[1]
    assert float(in_sentence) == pytest.approx(100 * float(f"{accuracy:.3f}"))


def test_a_label_with_no_scored_row_does_not_hand_the_win_to_the_keywords(frozen):
    rows = [row for row in tiny.tickets(400, seed=11) if row["label"] != "login"]
    stray = {"text": tiny.sentence(random.Random(0), "login"), "label": "billing"}
    model = Predictor.from_pretrained(frozen)
    assert model(stray["text"])[0]["label"] == "login"
    results = evaluate(model, [*rows, stray])
    assert results["metrics"]["macro_f1"] < 0.7 < results["metrics"]["accuracy"]
    assert "keywords_win" not in results["caution_kinds"] and not good_for(results).startswith("Not fit")
    assert any("counts as 0 in macro-F1" in caution for caution in results["cautions"])


def test_a_flag_in_a_caution_is_set_as_code_and_other_text_stays_text(router):
    results = Predictor.from_pretrained(router).results() | {"cautions": ["Give `--epochs 0` for '<b>`x`'."]}
    page = render_page(results, {}, None, Sources("", "", None))
    assert "Give <code>--epochs 0</code> for &#39;&lt;b&gt;`x`&#39;." in page
