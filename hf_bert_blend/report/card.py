"""The model card and `results.json`, which are shared, and so are built from a list of what may be."""

import json
from pathlib import Path
from typing import cast

from ..base.cautions import Caution, recorded
from ..base.records import Results
from ..io.storage.card_text import marked, with_users_text
from ..io.storage.folder import CARD, CAUTIONS, REPORT, RESULTS, write_json
from .rendering import render
from .results import metric_name

# These hold figures, our own words, Hub ids and the names of labels. Whatever is not listed stays on this machine.
_SHARED_FIELDS = """task labels head encoder layers cues max_length pairs versions language dataset license tags
    label_counts predicted_counts rows test_is_held_out out_of_fold from_names date cut_share settings candidates
    teachers unlabelled machine_labels depths_tried loss_curve interrupted processes fingerprint seconds metrics
    intervals yardsticks per_label calibration routing routing_evidence routing_table label_routing fine_tuning
    pseudo_labelling value_range outlook suspects twin_labels layer_contributions export encoder_revision
    encoder_license other other_rows traffic against"""
_SHARED_CAUTIONS = """chosen_rows collapsed conflicting_rows drawn_rows dropped_labels few_test_rows fine_tuning_lost
    int8 interrupted new_rows_only keywords_missing keywords_win length_lowered little_memory near_duplicates
    new_labels overlap rare_labels sampled_rows uncalibrated understated unknown_tokens unscored untaught"""
_NOT_SHARED = "A caution about the training files is in the model's report, which is not shared."


def shareable(results: Results) -> Results:
    """Return the results that may leave this machine. A caution that can quote a file keeps only its kind."""
    shared = cast(Results, {key: value for key, value in results.items() if key in _SHARED_FIELDS.split()})
    machine = shared.get("machine_labels")
    if machine and "commonest_mistake" in machine and machine["commonest_mistake"]["given"] not in shared["labels"]:
        shared["machine_labels"] = machine = machine.copy()
        del machine["commonest_mistake"]  # it is one of the machine's answers, and no label
    cautions = zip(results.get("caution_kinds", []), results.get("cautions", []), strict=False)
    kinds = _SHARED_CAUTIONS.split()
    return shared | recorded([Caution(kind, text if kind in kinds else _NOT_SHARED) for kind, text in cautions])


def write_results(folder: Path, results: Results, model_id: str) -> None:
    """Write `results.json` and the card, and keep the cautions' full text with the report."""
    write_json(folder / RESULTS, shareable(results))
    (folder / REPORT).mkdir(exist_ok=True)
    write_json(folder / CAUTIONS, {key: results.get(key, []) for key in ("cautions", "caution_kinds")})
    write_card(folder, results, model_id)


def write_card(folder: Path, results: Results, model_id: str) -> None:
    (folder / CARD).write_text(card_for(folder, results, model_id), "utf-8")


def card_for(folder: Path, results: Results, model_id: str) -> str:
    """Return a new card, with whatever the user added to the one in `folder`."""
    from huggingface_hub import EvalResult, ModelCardData

    results = shareable(results)
    dataset = results.get("dataset") or "private data"
    scores = [
        EvalResult("text-classification", "custom", dataset, name, round(value, 4), metric_name=metric_name(name))
        for name, value in results["metrics"].items()
    ]
    metadata = ModelCardData(
        model_name=model_id.split("/")[-1],
        library_name="onnx" if "export" in results else "transformers",
        pipeline_tag="text-classification",
        base_model=results["encoder"],
        language=results.get("language"),
        license=results.get("license"),
        tags=["bert-blend", results["head"], *results.get("tags", [])],
        eval_results=scores or None,
    )
    body = render("card.md", results, name=metadata.model_name, model_id=json.dumps(model_id, ensure_ascii=False))
    card = f"---\n{metadata.to_yaml()}\n---\n\n{marked(body)}"
    path = folder / CARD
    return with_users_text(card, path.read_text("utf-8")) if path.exists() else card
