"""Distilling a fitted model into fewer layers."""

from dataclasses import replace

from transformers import set_seed

from ..data.rows import LabelledRows
from ..encoders.starting import Start
from ..settings.learning import FitSettings
from ..tasks import task_of
from ..training import recipe
from .fine_tuning import fine_tune
from .fitted import Fitted
from .watching import Watch

DEPTH_TOLERANCE = 0.015


def shortened(full: Fitted, rows: LabelledRows, tuning: LabelledRows, settings: FitSettings, watch: Watch) -> Fitted:
    """In `max_layers` layers or, for `auto`, in the fewest that stay within the tolerance."""
    task, config, is_auto = task_of(rows.task), full.model.config, settings.max_layers == "auto"
    total, metric = config.num_hidden_layers, task.headline

    def trial(fitted: Fitted) -> dict[str, float]:
        predicted = task.answers(watch.processes.logits(fitted.predictor(), tuning.texts())).predicted
        score = task.metrics(predicted, tuning.targets(rows.label_names))[metric]
        return {"layers": fitted.model.config.num_hidden_layers, metric: score}

    # A student has more to learn than its teacher had.
    longer = settings.for_trainer() | {
        "num_train_epochs": 2
        * (
            recipe.epochs(len(rows), 0, True)
            if full.facts["teachers"] and settings.epochs is None
            else full.recipe["epochs"] or 0
        ),
        "learning_rate": 2 * (settings.learning_rate or recipe.learning_rate(config.hidden_size)),
    }
    shares = (1 / 3, 1 / 2, 2 / 3)
    depths = (
        sorted({max(round(total * share), 1) for share in shares}) if is_auto else [int(settings.max_layers or total)]
    )
    tried = full.facts["depths_tried"] = [trial(full)] if is_auto else []
    for depth in (depth for depth in depths if depth < total):
        set_seed(settings.seed)
        start, stage = (
            Start(full.model.with_lowest_layers(depth), full.tokenizer, 0, []),
            watch.within(f"layers-{depth}"),
        )
        student = fine_tune(
            start, rows, tuning, longer, stage, title=f"Distilling into {depth} layers", teacher=full.model
        )
        if student.interrupted:
            return replace(full, interrupted=True)
        if is_auto:
            tried.append(trial(student))
            watch.processes.say(f"{depth} layers score {tried[-1][metric]:.3f}; {total}, {tried[0][metric]:.3f}.")
        if not is_auto or tried[-1][metric] >= tried[0][metric] - DEPTH_TOLERANCE:
            return replace(student, cautions=full.cautions, facts=full.facts, source=full.source, plan=full.plan)
    return full
