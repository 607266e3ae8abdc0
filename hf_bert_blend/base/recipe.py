"""Every hyperparameter that was tuned, in one place. docs/methods.md describes the methods that read them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults need no tuning. To change one, give `TextClassifier(recipe=Recipe(propagation_steps=0))`.

    They were chosen on rows of the sets' training files. Each heading names the sets, where those are on record: "the
    English sets" are banking77, sst2, trec and tweeteval_emotion. `scripts/benchmark ablations` measures what the
    mechanisms gain. Limits on time and memory are not here: they stand beside the code that they bound.
    """

    # The linear probe. Tuned on the English sets.
    deviation_floor: float = 0.15  # a low layer's CLS vector hardly varies, and must not be scaled up into noise
    layer_weighting_steps: int = 15  # of Adam on the marginal likelihood. 0 leaves the layers at their prior
    layer_prior_mean: tuple[float, float] = (3.0, 3.0)  # of the log weights: their rise with depth, and a mean's lead
    layer_prior_deviation: float = 1.0  # about that
    logistic_penalty: float = 0.01  # L2, for single-label
    discriminant_penalties: tuple[float, ...] = (1.5, 5)  # shrinkages to cross-validate, times the estimated noise
    multi_label_penalties: tuple[float, ...] = (0.03, 0.15)  # L2 penalties to cross-validate
    ridge_penalties: tuple[float, ...] = (1, 0.3, 3, 10)  # for regression, times the estimated noise
    assumed_noise: float = 0.3  # where a linear model is fitted without that estimate
    logit_adjustment: float = 0.5  # the share of the log prior that is kept out of the model, which favours rare labels

    # Label names in the probe, and the prior on the layers above. Tuned on training rows 2,001 to 2,600 of sst5, cr,
    # amazon_cf, ag_news, trec and tweeteval_emotion, and checked on the first 3,000 of banking77, clinc150 and
    # goemotions.
    names_to_rows: int = 2700  # which is all that a probe reads. 0 leaves the names out
    names_as_rows_to_rows_per_label: int = 20  # below which each name is also a training row. At 50 that gains nothing
    name_weight_deviation: float = 2.0  # of the prior on the likeness's weight, whose mean is 0
    # The mean and the deviation of the prior on the probe's own weight. Both logits have unit deviation.
    probe_weight_prior: tuple[float, float] = (0.5, 0.7)

    # Cues. Tuned with e5-base-v2, on training rows 2,001 to 3,500 of amazon_cf, sst5, cr, trec and goemotions.
    cues: int = 16  # that a head keeps. 0 leaves them out
    cue_rows: tuple[int, int] = (16, 400)  # between which they are tried. With fewer, chance makes cues
    cue_candidates: int = 5000  # tokens
    cue_depth: float = 2 / 3  # their layer. Checked with all-mpnet-base-v2 and roberta-base too
    cue_rounds: int = 3
    cue_shrinkage: float = 0.5  # of each round's step
    cue_loss_ratio: float = 0.9  # the most of a blind guess's held-out loss that they may have
    # The mean and the deviation of the probe's weight, and of theirs, on logits of unit deviation.
    cue_weight_priors: tuple[tuple[float, float], ...] = ((0.25, 0.3), (1.5, 0.7))

    # Machine labels. Tuned on the last 2,800 training rows of sst2, trec, ag_news and banking77, spoilt in five ways.
    machine_log_odds: float = 2.0  # the evidence that it takes to set them aside, or to add each kind of correction
    machine_stacking_prior: float = 12.0  # the pull towards their probe alone, where the people's is stacked with it
    machine_outputs: int = 5  # the most labels that count as independent evidence

    # Encoder selection. Its sets are not on record, but for the first field's, which are those above.
    favourite_log_odds: float = 4.0  # the held-out loss, summed over rows, by which a rival must beat the favourite
    first_round_rows: int = 300  # that every candidate reads
    first_round_rows_per_label: int = 4  # where that comes to more
    finalists: int = 2  # candidates that go on to read all the rows. The best effort doubles it
    fine_tune_from_error: float = 0.15  # fine-tuning mends about a fifth of the errors, so fewer do not repay it
    fine_tune_from_rows_per_label: int = 25

    # Fine-tuning. Tuned on the English sets and waimai.
    base_learning_rate: float = 1.2e-4  # at a width of 384
    width_exponent: float = 1.4  # by which the rate falls with the width: 4.5e-5 at 768
    max_learning_rate: float = 5e-4
    cold_head_learning_rate: float = 1e-3  # for a head that starts from random weights
    small_data_rows: int = 4000  # below this, a batch has 16 rows and not 32
    warm_start_scale: float = 0.3  # of the probe's logits, which leaves fine-tuning a loss to learn from
    many_labels_warm_start_scale: float = 0.6  # a short run over 20 labels or more cannot grow smaller logits back
    feature_norm: float = 8.0  # of the head's features, which sets how fast the head learns beside the encoder
    best_effort_factor: float = 2.5  # on a student's epochs

    # Few-shot fine-tuning. Tuned with e5-base-v2, on training rows 2,001 to 2,500 of sst5, cr, amazon_cf and ag_news.
    few_shot_rows: int = 400  # up to which a single-label model gets it. 0 turns it off
    few_shot_rows_per_label: int = 10  # where that comes to more. Checked on banking77 and clinc150
    few_shot_frozen_share: float = 0.5  # of the layers
    few_shot_rate_factor: float = 2.2
    few_shot_steps: float = 4.0  # times the root of the rows
    few_shot_judges: int = 100  # rows, under which refits cannot show whether it gains
    few_shot_leeway: float = 1.0  # standard errors that it may lose by, under `few_shot_judges` rows
    telling_names_accuracy: float = 0.8  # zero-shot accuracy from which a good probe on so few rows stays frozen

    # Fine-tuning the upper layers on more rows. Tuned with e5-base-v2, on rows 2,001 to 3,000 of tweeteval_emotion.
    upper_from_width: int = 512  # a narrower encoder trains all its layers, on any pseudo-labels too
    upper_epochs: float = 2  # 3 was no better
    upper_rate_factor: float = 3.0

    # Pseudo-labelling and self-training. Checked with the encoder frozen, and not with a fine-tuned student.
    stacking_prior: float = 4.0  # the pull towards equal weights, in rows' worth of loss
    teacher_holdout: float = 0.15  # the share of rows that weighs a fine-tuned teacher, and does not train it
    off_topic_quantile: float | None = 0.01  # of the labelled rows' nearest-neighbour similarity. None keeps all texts
    max_label_growth: float = 2.0  # how much more than the typical label pseudo-labels may swell one
    student_penalty: float = 0.1  # of the ridge regression by which a frozen head learns the teacher's logits
    propagation_neighbours: int = 5
    propagation_alpha: float = 0.7  # the neighbours' weight against a row's own label
    propagation_steps: int = 10
    cluster_penalty: float = 1e-4  # the shrinkage, per row, of the discriminant that learns the propagated labels
    cluster_weight: float = 2 / 3  # its share in the student's head
    student_epochs: float = 4  # for a student that starts from the pretrained encoder
    student_rate_factor: float = 1.7  # soft labels are steadier than hard ones, and allow larger steps
    tuned_student_epochs: float = 1  # for one that was fine-tuned as its own teacher, and has less to learn
    tuned_student_rate_factor: float = 0.7

    # Label diffusion, in self-training and on the labelling page. Tuned as that page was.
    topic_layers: int = 2  # the top ones, which make the graph of neighbours. A lower one costs a point on banking77
    graph_neighbours: int = 10
    diffusion_alpha: float = 0.9
    diffusion_labels: float = 20.0  # with this many labels, the diffused answers count as much as the linear model
    diffusion_rows_per_label: float = 5.0  # beyond which it fades from self-training. At 13 it gains nothing

    # Zero-shot classification from label names.
    centroid_steps: int = 6  # of soft k-means
    centroid_sharpness: float = 30.0  # the inverse temperature on cosine similarity
    name_weight: float = 0.3  # of a label's name in its centroid

    # Distillation and augmentation. Their sets are not on record.
    distillation_temperature: float = 2.0
    distillation_label_weight: float = 0.3  # of the true labels' loss, beside the teacher's
    depth_tolerance: float = 0.015  # of the headline metric, that `max_layers="auto"` may lose
    stock_examples_per_text: int = 6  # for a stock export: the text itself, and augmented ones
    stock_fewest_examples: int = 4000
    stock_head_penalty: float = 0.003  # of the ridge regression that starts its last layer
    swapped_share: float = 0.15  # of the words or tokens of an augmented text
    dropped_share: float = 0.15

    # The static form and early exits. Tuned on training rows 4,001 to 6,000 of banking77, sst2 and thucnews.
    static_penalty: float = 0.3  # of the ridge regression on the teacher's logits
    static_own_weight: float = 0.5  # of a token's or a pair's own row, beside what its embedding gives it
    exit_share: float = 0.3  # the most that an exit counts in foretelling its own loss. Tuned on banking77 alone

    # Evaluation. Tuned on rows of banking77, clinc150, sst2, sst5 and amazon_cf, but for the last four, whose sets
    # are not on record.
    folds: int = 5
    more_folds_to_rows: int = 600  # up to which a frozen model has twice as many. Each rival encoder counts them again
    cross_validated_texts: int = 2000  # of the unlabelled ones, that teach each fold
    refit_rows: int = 400  # that hold-out refits must judge between them. The best effort judges all
    teaching_leeway: float = 1.0  # standard errors that pseudo-labelling may lose by, since it seldom really does
    asked_leeway: float = 2.0  # likewise for fine-tuning that the user asked for
    asked_loss: float = 0.04  # of the headline metric, that such fine-tuning may lose in any case
    unsteady_rows: int = 400  # up to which an out-of-fold score has twice the variance of a test score. Then it tapers
    routing_margin: float = 1.4  # standard errors by which an estimated threshold clears its target
    full_evidence_rows: int = 350  # with fewer it grows
    miscalibration: tuple[float, float] = (0.5, 0.2)  # prior deviations of the level and the slope of the log-odds
    threshold_prior_rows: int = 50  # with this many positives, a label's threshold is half its own and half the common
    covariance_floor: float = 0.003  # of the embeddings' total variance, added in each direction of the detector
    fine_tuned_slack: float = 0.3  # of the covariance between labels, as fine-tuning packs each label's rows tightly
    twin_confusion: float = 0.33  # from which two labels may be one. A coin gets 0.5

    # Shares. Tuned on simulated weeks of emotion, sst2, trec and thucnews.
    supposed_rows_per_label: float = 5.0  # for which the model's own scores are believed, beside the held-out rows
    supposed_mistakes: float = 0.25  # of each label, beside those that the held-out or checked rows show
    correction_inflation: float = 2.0  # on its variance, as the model and the texts are never quite those out of fold
    skew_weight: float = 0.5  # with checked rows. At 1, which is Wilson's, an interval misses more often on one side

    # New topics. Tuned on simulated weeks of banking77, clinc150, trec and thucnews.
    topic_scan_rows: tuple[int, ...] = (8, 12, 16, 24, 32)  # earlier rows that a neighbourhood would hold by chance
    topic_risk: float = 0.03  # of a crowd in a quiet week. Few crowds then pass for new
    resends_per_row: float = 0.25  # beyond chance, from which near-duplicates count once. It was not tuned
    topic_rivals: int = 5  # the earlier rows nearest to a topic
    topic_contrast: float = 0.45  # how much of their mean is taken off its direction
    topic_purity_odds: float = 6.0  # at its edge, the file's rows are this many times as common as earlier ones
    topic_usualness: tuple[float, float] = (0.1, 0.035)  # the most, and what each nat that growth leaves over adds
    topic_surprise_in_words: tuple[float, float] = (1.0, 25.0)  # the least, in nats, and more divided by the labels

    # Near-duplicates. Tuned on banking77, clinc150, sst5 and waimai, with names and numbers added in five ways.
    near_duplicate_jaccard: float = 0.55  # the weighted share of terms that two texts must have in common
    common_term_share: float = 0.05  # of the texts. A term that more of them have weighs less
    unique_term_weight: float = 0.5  # of a term that only one text has

    # Active learning. Its sets are not on record.
    random_row_step: int = 3  # every third row that `review` asks for is random, and can score the model
    near_duplicate_similarity: float = 0.95
    exploration: float = 0.1  # added to each row's uncertainty, so that confident regions are visited too

    # The labelling page. Tuned on the first 4,000 training rows of banking77 and clinc150, and the first 2,500 of trec,
    # tweeteval_emotion, sst2 and thucnews.
    live_layers: tuple[int, ...] = (1, 2, 5)  # counted from the top. Lower layers tell a question's form from its topic
    live_width: int = 384  # principal components. 256 loses half a point on intents
    live_penalty: float = 0.5  # of the ridge regression, where a vector's length is 1
    live_prior_rows: float = 10.0  # that each label is taken to have beside its answers, in its weight
    live_shrinkage: float = 2e-3  # of the discriminant that learns the pool's pseudo-labels
    live_discriminant_weight: float = 0.9  # with many labels. With two it is half of that
    live_rounds: int = 2  # of pseudo-labelling
    herding_sharpness: int = 6  # the power on cosine similarity
    herding_focus: int = 3  # the power on a row's rank by uncertainty
    live_random_step: int = 5  # one answer in this many is on a random row

    def changes(self) -> dict[str, object]:
        """The fields that differ from the defaults."""
        defaults = asdict(Recipe())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}

    def learning_rate(self, hidden_size: int, factor: float = 1) -> float:
        """The encoder's peak rate, times `factor`."""
        rate = min(self.base_learning_rate * (384 / hidden_size) ** self.width_exponent, self.max_learning_rate)
        return min(factor * rate, self.max_learning_rate)

    def batch_size(self, rows: int) -> int:
        return 16 if rows < self.small_data_rows else 32

    def epochs(self, rows: int, labels: int, is_warm: bool) -> int:
        """Fewer passes over more rows. A head that starts from random weights needs more, above all for many labels."""
        warm_epochs = 4 if rows <= 20_000 else 3 if rows <= 50_000 else 2
        if is_warm:
            return warm_epochs
        steps = 250 + 12 * labels
        return min(max(math.ceil(steps * self.batch_size(rows) / rows), warm_epochs), 30)

    def starting_scale(self, rows: int, labels: int) -> float:
        """The factor on the warm start's logits before fine-tuning."""
        is_short_run = labels >= 20 and rows < self.small_data_rows
        return self.many_labels_warm_start_scale if is_short_run else self.warm_start_scale

    def student_arguments(self, hidden_size: int, is_fine_tuned: bool, effort: str) -> dict[str, object]:
        """Fields of `TrainingArguments`, for fine-tuning on pseudo-labels."""
        epochs = self.tuned_student_epochs if is_fine_tuned else self.student_epochs
        factor = self.tuned_student_rate_factor if is_fine_tuned else self.student_rate_factor
        return {
            "num_train_epochs": epochs * (self.best_effort_factor if effort == "best" else 1),
            "learning_rate": self.learning_rate(hidden_size, factor),
        }


_current: ContextVar[Recipe | None] = ContextVar("recipe", default=None)
_DEFAULT = Recipe()


def current_recipe() -> Recipe:
    """That of the fit that is running, or else the defaults."""
    return _current.get() or _DEFAULT


@contextmanager
def using_recipe(recipe: Recipe | None) -> Iterator[None]:
    """Within the block, `current_recipe` is this one. None leaves it as it is."""
    token = _current.set(recipe or _current.get())
    try:
        yield
    finally:
        _current.reset(token)
