"""The keys of the JSON that one part of the package writes and another acts on. At run time each is a plain dict.

A part of the results that is only shown is `Json`. Its producer builds it, and `Results` lists its keys.
"""

from typing import Any, Literal, NotRequired, TypedDict

CautionKind = Literal[
    "chosen_rows",
    "collapsed",
    "conflicting_rows",
    "doubtful_labels",
    "drawn_rows",
    "dropped_labels",
    "few_test_rows",
    "fine_tuning_lost",
    "int8",
    "interrupted",
    "keywords_missing",
    "keywords_win",
    "labels_differ",
    "length_lowered",
    "little_memory",
    "machine_labels",
    "near_duplicates",
    "new_labels",
    "new_rows_only",
    "overlap",
    "rare_labels",
    "sampled_rows",
    "uncalibrated",
    "understated",
    "unknown_tokens",
    "unscored",
    "untaught",
]
Metrics = dict[str, float]
Json = dict[str, Any]
Column = str | int  # a name, or a position counted from 1


class LabelScore(TypedDict):
    label: str
    score: float


class WordWeight(TypedDict):
    word: str
    weight: float
    part: int
    start: int
    end: int


class Prediction(TypedDict, total=False):
    label: str | None  # None for a blank text
    score: float | None
    decision: Literal["auto", "review"]
    novelty: float | None  # 0 is typical of the training rows; None where the model has no measure of it
    novel: bool  # its novelty is over 1
    truncated: bool  # the model read only its start and its end
    labels: list[str]  # multi-label
    confidence: float  # the chance that the whole answer is right, which routing goes by
    label_decisions: dict[str, Literal["auto", "review"]]  # multi-label: for each label, whether present or not
    value: float  # regression
    top: list[LabelScore]
    words: list[WordWeight]
    layers: list[float]


class Columns(TypedDict, total=False):
    """The columns that a model was trained on."""

    text: list[Column]
    text_pair: Column | None
    label: list[Column]
    group: Column
    label_sep: str | None
    missing_labels: list[str]
    renames: dict[str, str]
    label_type: str  # int, float or bool, where Python gave the labels as that type and not as strings
    label_matrix: bool  # whether Python gave them as a 0/1 matrix
    count: int


class RecallFloor(TypedDict):
    """A text that is not given the label is `auto` only while its score for that label is `below` this."""

    label: str
    index: int  # among the model's labels
    min_recall: float
    below: float
    rows: int  # with the label, that it rests on


class LabelCuts(TypedDict):
    """Multi-label: the scores at which one label's answer needs no review."""

    target_precision: float
    # Each has a score for each label.
    present_from: list[float | None]
    absent_below: list[float]


class NoveltyProfile(TypedDict):
    """How many of some rows have a novelty `beyond` each of the `marks`."""

    rows: int
    marks: list[float]
    beyond: list[int]


class Evidence(TypedDict):
    """The confidence and the outcome of each row behind a threshold."""

    confidence: list[float]  # 0 where the row is held back, by a floor or as novel
    correct: list[int]
    out_of_fold: NotRequired[bool]
    design_effect: NotRequired[float]  # how many of these rows are worth one that is independent
    floors: NotRequired[list[RecallFloor]]
    label_cuts: NotRequired[list[LabelCuts]]  # for several targets, in rising order
    tuning_rows: NotRequired[int]  # the first so many also fitted the temperature, so they cannot certify
    novelty: NotRequired[NoveltyProfile]
    unlike_share: NotRequired[float]  # of the texts to be routed, that are known to be unlike these rows


class Routing(TypedDict):
    target_precision: float
    threshold: float | None
    certified: NotRequired[bool]  # True only for a threshold that rows set aside have proved
    estimated: NotRequired[bool]  # it rests on a fitted curve, or on rows that are out of fold
    certifying_rows: int
    rows_needed: int
    floors: NotRequired[list[RecallFloor]]
    label_cuts: NotRequired[LabelCuts]
    novelty: NotRequired[NoveltyProfile]  # of the rows behind the threshold
    unlike_share: NotRequired[float]  # that the threshold allows for
    # These are counted on test rows.
    routed: NotRequired[int]
    wrong: NotRequired[int]
    coverage: NotRequired[float]
    precision: NotRequired[float | None]


class ExportFacts(TypedDict, total=False):
    precision: str
    pad_id: int
    uses_types: bool
    difference: float
    metric: str
    rows: int
    original: float
    exported: float
    estimated: bool  # on out-of-fold predictions, with the rounding's noise added
    standard_error: float  # of the difference between `original` and `exported`
    within: float  # the points that --fastest was allowed
    exits: list[Json]  # each has the `layers` before it, and the `share` of texts that leave there
    mean_layers: float  # that a text goes through
    routed: list[float]  # the share of texts that need no review: the original's, and the export's
    obstacle: str  # why no exit was tried
    static: bool  # a table of tokens and token pairs, with no encoder
    unlabelled: int  # the texts of --unlabelled that it learnt from


class SavedConfig(TypedDict, total=False):
    """What is read of `config.json` without transformers."""

    model_type: str
    format_version: int
    text_config: Json
    head: str
    standardise: bool | None
    problem_type: str | None
    id2label: dict[str, str]
    max_seq_length: int
    max_windows: int
    num_cues: int
    cue_layer: int | None
    usual_length: int | None
    prefix_ids: list[int] | None
    reads_last_token: bool
    pools_by_cls: bool
    target_mean: float
    target_scale: float
    temperature: float
    label_thresholds: list[float] | None
    routing: Routing | None
    novel_share: float | None
    novelty_shape: dict[str, list[int]] | None
    boundary: Json | None  # the fields of a `Boundary`
    weight_sample: list[float] | None
    vocabulary_digest: str | None
    parts: dict[str, str]  # of an export: each file's digest
    columns: Columns | None
    encoder_name: str | None
    encoder_revision: str | None
    encoder_license: str | None
    export: ExportFacts
    auto_map: dict[str, str]
    architectures: list[str]


class LabelResult(TypedDict):
    label: str
    rows: int
    precision: float | None
    recall: float
    recall_interval: list[float]
    f1: float
    slipped: NotRequired[int]  # of its rows, those that miss it and go unreviewed
    held_back: NotRequired[int]  # of all the rows, those that its floor keeps for review


class CandidateResult(TypedDict):
    name: str
    outcome: Literal["shipped", "finalist", "dropped", "skipped"]
    megabytes: int
    # Cross-validated on `rows` of the training rows, with the encoder frozen.
    rows: NotRequired[int]
    loss: NotRequired[float]
    score: NotRequired[float]
    texts_per_second: NotRequired[float]
    adapted_on: NotRequired[int]  # unlabelled texts, in the results of a release that did masked-language training


class Results(TypedDict, total=False):
    """What training and scoring return. `results.json` holds the fields that report/card.py lists as shareable.

    Attributes:
        caution_kinds: A stable identifier for each of `cautions`.
        yardsticks: The `metrics` and `intervals` of the baselines `commonest` and `keywords`.
        calibration: `temperature`, the expected calibration `error`, and `bins`, each with its `rows`, `confidence` and
            `accuracy`.
        other, other_rows: The label for texts that fit none, or null. For single-label, the scored `rows` that fit no
            label, their `share` with its `interval`, and how many were `routed` and how many `found`.
        traffic: The unlabelled `rows` that were held against the training rows or, from `evaluate`, the scored ones;
            and their `unlike_share`, which is 0 unless they are shown to differ.
        label_routing: For multi-label: the counts of `cells` (one label of one row), of those `routed`, and of those
            `wrong`; and of `yeses` and `routed_yeses`.
        fine_tuning, pseudo_labelling: The headline metric `with_it` and `without_it` on the same held-out `rows`, and
            whether the step was `shipped`.
        settings: What training used: `epochs`, `steps`, `batch_size`, `learning_rate`, `head_learning_rate`,
            `precision`, `class_weights`, `seed`, and any `frozen_layers`. For a model that is the mean of several
            `copies`, the others are those of one copy.
        teachers: Each one's `name` and `weight`.
        machine_labels: How many were `given` and `used`; their `weight` from 0 to 1, or null where they were set aside;
            and `taught_alone`, the headline metric of a probe that learnt only from them. On the scored `rows` that
            have one too: their `metrics`, the `model_metrics`, and any `commonest_mistake` (`label`, `given`, `rows`).
        outlook: The `learning_curve`, as pairs of rows and the headline metric with the encoder frozen;
            `gain_if_doubled`; and `labels_to_target`, where the routing target is out of reach.
        twin_labels: Each pair of `labels` that look like one, and the share `confused`, where a coin gets 0.5.
        against: From `evaluate --against` or an update: the `metric` of `this` model and of the `other` on the same
            `rows`; their `difference`, its `interval` and the `verdict`; and the counts `fixed` and `broken`. From
            `evaluate`, `changed` has those rows (`row`, `text`, `label`, `before`, `after`, `outcome`).
    """

    task: str
    labels: list[str]
    head: str
    encoder: str | None
    encoder_revision: str | None
    encoder_license: str | None
    layers: int
    cues: int
    max_length: int
    pairs: bool
    versions: dict[str, str]
    language: str | None
    dataset: str | None
    license: str | None
    tags: list[str]
    label_counts: dict[str, int]
    predicted_counts: dict[str, int]  # how many of the scored rows were given each label
    rows: dict[str, int]
    test_is_held_out: bool
    out_of_fold: bool  # the test rows are training rows, each predicted by a model that never saw it
    from_names: bool
    date: str
    cut_share: float
    cautions: list[str]
    caution_kinds: list[CautionKind]
    settings: Json
    candidates: list[CandidateResult]
    teachers: list[Json]
    unlabelled: dict[str, int]  # given, excluded (they match a labelled row), unlike (unusable), and used
    machine_labels: Json
    depths_tried: list[dict[str, float]]
    loss_curve: dict[str, list[list[float]]]
    interrupted: bool
    processes: int
    fingerprint: str
    seconds: float
    metrics: Metrics
    intervals: dict[str, list[float]]
    yardsticks: dict[str, Json]
    per_label: list[LabelResult]
    calibration: Json
    routing: Routing | None
    routing_evidence: Evidence
    routing_table: list[Routing]
    label_routing: Json
    other: str | None  # the label of texts that fit none
    other_rows: Json  # the scored rows that fit no label
    traffic: Json  # how the unlabelled rows, or those that were scored, compare with the rows behind the threshold
    fine_tuning: Json
    pseudo_labelling: Json
    value_range: list[float]  # regression: the lowest and the highest true value that was scored
    outlook: Json
    suspects: int  # the rows of `suspects.csv`
    twin_labels: list[Json]
    against: Json
    layer_contributions: list[float]
    export: ExportFacts
