"""The shape of everything that is returned, printed as JSON or saved as JSON. At run time each is a plain dict."""

from typing import Any, Literal, NotRequired, TypedDict

CautionKind = Literal[
    "chosen_rows",
    "collapsed",
    "conflicting_rows",
    "doubtful_labels",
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
Intervals = dict[str, list[float]]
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
    confidence: float  # multi-label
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


class Evidence(TypedDict):
    """The confidence and the outcome of each row behind a threshold."""

    confidence: list[float]  # 0 where the row is held back, by a floor or as novel
    correct: list[int]
    out_of_fold: NotRequired[bool]
    design_effect: NotRequired[float]  # how many of these rows are worth one that is independent
    floors: NotRequired[list[RecallFloor]]
    label_cuts: NotRequired[list[LabelCuts]]  # for several targets, in rising order


class Routing(TypedDict):
    target_precision: float
    threshold: float | None
    certified: NotRequired[bool]  # True only for a threshold that rows set aside have proved
    estimated: NotRequired[bool]  # the evidence is out of fold
    certifying_rows: int
    rows_needed: int
    floors: NotRequired[list[RecallFloor]]
    label_cuts: NotRequired[LabelCuts]
    # These are counted on test rows.
    routed: NotRequired[int]
    wrong: NotRequired[int]
    coverage: NotRequired[float]
    precision: NotRequired[float | None]


class ExitFacts(TypedDict):
    layers: int  # before it
    share: float  # of texts, that leave there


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
    exits: list[ExitFacts]
    mean_layers: float  # that a text goes through
    routed: list[float]  # the share of texts that need no review: the original's, and the export's
    obstacle: str  # why no exit was tried
    static: bool  # a table of tokens and token pairs, with no encoder
    unlabelled: int  # the texts of --unlabelled that it learnt from


class EncoderConfig(TypedDict, total=False):
    model_type: str
    hidden_act: str
    hidden_size: int
    is_decoder: bool
    layer_norm_eps: float
    num_attention_heads: int
    num_hidden_layers: int
    pad_token_id: int


class SavedConfig(TypedDict, total=False):
    """What is read of `config.json` without transformers."""

    model_type: str
    format_version: int
    text_config: EncoderConfig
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
    novelty_shape: list[int] | None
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


class Baseline(TypedDict):
    metrics: Metrics
    intervals: Intervals


class Reliability(TypedDict):
    temperature: float
    error: float
    bins: list[dict[str, float]]


class LabelRouting(TypedDict):
    """Multi-label: what the decisions for each label come to. A cell is one label of one row."""

    cells: int
    routed: int
    yeses: NotRequired[int]
    routed_yeses: NotRequired[int]
    wrong: int


class Ablation(TypedDict):
    """The headline metric with a step of training and without it, on the same held-out rows."""

    rows: int
    with_it: float
    without_it: float
    shipped: bool


class TrainerSettings(TypedDict):
    """The settings that training used, derived ones included."""

    rows: NotRequired[int | None]
    epochs: float | None
    steps: int
    batch_size: int
    learning_rate: float | None
    head_learning_rate: float | None
    precision: str
    class_weights: str | None
    seed: int
    frozen_layers: NotRequired[int]  # the lowest ones, where only the others were trained


class WarmStart(TypedDict):
    rows: int
    model: str
    layer_weights: list[float]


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


class TeacherResult(TypedDict):
    name: str
    weight: float


class MachineMistake(TypedDict):
    label: str  # the people's
    given: str  # the machine's
    rows: int


class MachineLabels(TypedDict):
    given: int
    used: int  # rows that no person labelled, and that the probe had room for
    weight: float | None  # from 0 to 1, of the machine's answers. None where the people's rows set them aside
    taught_alone: float  # the headline metric on the people's rows, of a probe that learnt only from them
    rows: NotRequired[int]  # the scored rows that have a machine label too. The keys below are on those
    metrics: NotRequired[Metrics]
    model_metrics: NotRequired[Metrics]
    commonest_mistake: NotRequired[MachineMistake]  # where one recurs


class LearningCurve(TypedDict):
    learning_curve: list[list[float]]  # [rows, the headline metric], with the encoder frozen
    gain_if_doubled: float
    labels_to_target: int | None  # where the routing target is out of reach


class TwinLabels(TypedDict):
    labels: list[str]
    confused: float  # a coin gets 0.5


class Change(TypedDict):
    row: int
    text: str
    label: str
    before: str
    after: str
    outcome: Literal["fixed", "broken", "changed"]


class Against(TypedDict):
    """This model less another, on the same rows."""

    metric: str
    rows: int
    this: float
    other: float
    difference: float
    interval: list[float]
    verdict: Literal["better", "worse", "no difference shown"]
    fixed: int
    broken: int
    changed: NotRequired[list[Change]]  # it quotes rows, so it is returned and never saved in `results.json`


class Results(TypedDict, total=False):
    """What training and scoring return. `results.json` holds the fields that report/card.py lists as shareable."""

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
    settings: TrainerSettings
    candidates: list[CandidateResult]
    teachers: list[TeacherResult]
    unlabelled: dict[str, int]  # given, excluded (they match a labelled row), unlike (unusable), and used
    machine_labels: MachineLabels
    depths_tried: list[dict[str, float]]
    loss_curve: dict[str, list[list[float]]]
    interrupted: bool
    processes: int
    fingerprint: str
    seconds: float
    metrics: Metrics
    intervals: Intervals
    yardsticks: dict[str, Baseline]
    per_label: list[LabelResult]
    calibration: Reliability
    routing: Routing | None
    routing_evidence: Evidence
    routing_table: list[Routing]
    label_routing: LabelRouting
    fine_tuning: Ablation
    pseudo_labelling: Ablation
    value_range: list[float]  # regression: the lowest and the highest true value that was scored
    outlook: LearningCurve
    suspects: int  # the rows of `suspects.csv`
    twin_labels: list[TwinLabels]
    against: Against
    layer_contributions: list[float]
    export: ExportFacts


class Example(TypedDict):
    row: int
    text: str
    label: str
    predicted: str
    score: float
    file: str  # empty unless there are several
    text_pair: NotRequired[str]


class ConfusedPair(TypedDict):
    label: str
    predicted: str
    rows: int
    examples: list[Example]


class Examples(TypedDict, total=False):
    """For the report alone, since they quote the user's rows."""

    pairs: list[ConfusedPair]
    mistakes: list[Example]
    missed: dict[str, Example]  # one for each of the weakest labels
    suspects: list[Example]
    changes: list[Change]
    points: list[list[float]]


class HeadScores(TypedDict):
    mean: float
    spread: float | None
    scores: list[float]


class HeadDifference(TypedDict):
    first: str
    second: str
    difference: float
    interval: list[float] | None
    verdict: str


class Comparison(TypedDict):
    metric: str
    test_rows: int
    heads: dict[str, HeadScores]
    differences: list[HeadDifference]
    cautions: list[str]


class Inspection(TypedDict):
    rows: int
    task: str
    labels: dict[str, int]
    examples: list[dict[str, object]]
    used: int
    left_out: dict[str, list[int]]
    columns: Columns
    splits: dict[str, int]
    notes: list[str]
