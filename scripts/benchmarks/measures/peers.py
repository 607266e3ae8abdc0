"""The other tools that a user might choose. They use nothing of ours."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from .ours import Predict
from .quality import score
from .rows import SMALL_ENCODERS, Draw, Row, Trial, labels, texts

Setting = dict[str, Any]  # keywords of `TrainingArguments`

MAX_LENGTH = 128
TUNING_ROWS = 500
# Rates and epochs to try, around the best of a wider search on training rows.
STOCK_GRIDS = {
    "trec": [(1e-4, 10), (2e-4, 10), (2e-4, 5)],
    "banking77": [(2e-4, 20), (4e-4, 20)],
    "tweeteval_emotion": [(1e-4, 4), (1e-4, 8), (2e-4, 4)],
    "sst2": [(1e-4, 3), (5e-5, 6), (2e-4, 3)],
    "thucnews": [(5e-5, 4), (1e-4, 4)],
    "waimai": [(5e-5, 3), (2e-5, 3)],
    "amazon_cf_de": [(5e-5, 5), (1e-4, 5), (1e-4, 10)],
    "goemotions": [(2e-4, 10), (4e-4, 20), (2e-4, 40)],
    "stsb": [(1e-4, 4), (5e-5, 6)],
    "bbc_news": [(1e-4, 6)],
}
BASE_ENCODERS = {
    "English": "intfloat/e5-base-v2",
    "Chinese": "google-bert/bert-base-chinese",
    "German": "FacebookAI/xlm-roberta-base",
}


def _tokenized(tokenizer: Any, given: list[Any], trial: Trial) -> Any:
    return tokenizer(given, truncation=True, max_length=512 if trial.data_set.name == "bbc_news" else MAX_LENGTH)


def _label_names(rows: list[Row], task: str) -> list[str]:
    if task == "regression":
        return ["value"]
    return sorted({name for row in rows for name in (row.label if task == "multi_label" else [row.label])})


def recipe(rate: float, epochs: int) -> Setting:
    """What those who tune a stock model give its `Trainer`."""
    usual = {"per_device_train_batch_size": 16, "warmup_steps": 0.1, "weight_decay": 0.01}
    return usual | {"learning_rate": rate, "num_train_epochs": epochs}


def _fine_tuned(trial: Trial, rows: list[Row], encoder: str, setting: Setting) -> Any:
    """The stock `Trainer` after training, with the stock options that make it fastest."""
    import torch
    import transformers
    from datasets import Dataset

    task = trial.data_set.task
    names = _label_names(rows, task)
    targets = labels(rows)
    if task == "multi_label":
        targets = [[float(name in own) for name in names] for own in targets]
    elif task == "single_label":
        targets = [names.index(own) for own in targets]
    transformers.set_seed(trial.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder, trust_remote_code=True)
    arguments = transformers.TrainingArguments(
        trial.scratch / "stock",
        **setting,
        train_sampling_strategy="group_by_length",
        bf16=torch.cuda.is_available() or bool(torch.cpu.get_capabilities().get("avx512_bf16")),
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        disable_tqdm=True,
        seed=trial.seed,
    )
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        encoder, id2label=dict(enumerate(names)), trust_remote_code=True
    )
    data = Dataset.from_dict({**_tokenized(tokenizer, texts(rows), trial), "labels": targets})
    trainer = transformers.Trainer(model, arguments, train_dataset=data, processing_class=tokenizer)
    trainer.train()
    trainer.args.train_sampling_strategy = "sequential"  # grouping by length would shuffle the predictions too
    return trainer


def _logits(trial: Trial, trainer: Any, given: list[Any]) -> np.ndarray:
    from datasets import Dataset

    order = np.argsort([len(str(text)) for text in given])  # which saves padding
    data = Dataset.from_dict({**_tokenized(trainer.processing_class, [given[at] for at in order], trial)})
    return trainer.predict(data).predictions.reshape(len(given), -1)[np.argsort(order)]


def _answers(task: str, names: list[str], logits: np.ndarray, threshold: float) -> list[Any]:
    if task == "multi_label":
        return [[names[at] for at in np.flatnonzero(row > threshold)] for row in logits]
    return logits[:, 0].tolist() if task == "regression" else [names[at] for at in logits.argmax(1)]


def tuned(trial: Trial, draw: Draw, encoder: str, grid: list[Setting]) -> tuple[Any, Predict]:
    """The best of the grid, with the best threshold for multi-label, on spare rows."""
    task, tuning = trial.data_set.task, draw.spare[:TUNING_ROWS]
    names = _label_names(draw.labelled, task)
    trainers = [_fine_tuned(trial, draw.labelled, encoder, setting) for setting in grid]
    tried = [(-np.inf, 0, trainers[0])]
    for trainer in trainers if trainers[1:] or task == "multi_label" else []:
        logits = _logits(trial, trainer, texts(tuning))
        for threshold in np.arange(-4, 0.1, 0.25) if task == "multi_label" else [0]:
            tried.append((score(task, labels(tuning), _answers(task, names, logits, threshold)), threshold, trainer))
    _, threshold, best = max(tried, key=lambda found: found[0])
    return best, lambda given: _answers(task, names, _logits(trial, best, given), threshold)


def _tuned_small(trial: Trial, draw: Draw) -> tuple[Any, Predict]:
    grid = [recipe(*point) for point in STOCK_GRIDS[trial.data_set.name]]
    return tuned(trial, draw, SMALL_ENCODERS[trial.data_set.language], grid)


def stock(trial: Trial, draw: Draw) -> Predict:
    return _tuned_small(trial, draw)[1]


def stock_base(trial: Trial, draw: Draw) -> Predict:
    epochs = max(epochs for _, epochs in STOCK_GRIDS[trial.data_set.name])
    return tuned(trial, draw, BASE_ENCODERS[trial.data_set.language], [recipe(4e-5, epochs), recipe(1e-4, epochs)])[1]


def _by_pipeline(model: Any, tokenizer: Any) -> Predict:
    from transformers import pipeline

    classify = pipeline("text-classification", model, tokenizer=tokenizer, batch_size=32, truncation=True)

    def predict(given: list[str]) -> list[str]:
        order = np.argsort([len(text) for text in given])  # which saves padding
        answers = classify([given[at] for at in order])
        return [answers[at]["label"] for at in np.argsort(order)]

    return predict


def untrained_pipeline(trial: Trial) -> Predict:
    """The reference that timed systems take turns with. Training would not change its speed."""
    from transformers import AutoModelForSequenceClassification

    encoder = SMALL_ENCODERS[trial.data_set.language]
    return _by_pipeline(AutoModelForSequenceClassification.from_pretrained(encoder), encoder)


def pipeline_of(folder: str) -> Predict:
    from transformers import AutoModelForSequenceClassification

    return _by_pipeline(AutoModelForSequenceClassification.from_pretrained(folder, trust_remote_code=True), folder)


def stock_int8(trial: Trial, draw: Draw) -> Predict:
    trainer = _tuned_small(trial, draw)[0]
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).cpu().eval()
    return in_int8(trial, draw, model, trainer.processing_class)


def in_int8(trial: Trial, draw: Draw, model: Any, tokenizer: Any) -> Predict:
    """A stock model in ONNX Runtime, with texts sorted by length, at its fastest threads and batch size."""
    from timeit import timeit

    import onnxruntime
    import torch
    from onnxruntime.quantization import QuantType, quantize_dynamic

    inputs = ["input_ids", "attention_mask"]
    example = tokenizer(["a b c", "a"], padding=True, return_tensors="pt")
    exact, rounded = trial.scratch / "fp32.onnx", trial.scratch / "int8.onnx"
    axes = {name: {0: "rows", 1: "tokens"} for name in inputs}
    given = {name: example[name] for name in inputs}
    torch.onnx.export(model, (), exact, kwargs=given, input_names=inputs, dynamic_axes=axes, dynamo=False)
    # Without VNNI, eight-bit weights would saturate and cost the peer accuracy. Its speed is the same.
    quantize_dynamic(exact, rounded, weight_type=QuantType.QInt8, per_channel=True, reduce_range=True)
    encoder = tokenizer.backend_tokenizer
    encoder.no_padding()
    encoder.enable_truncation(MAX_LENGTH)

    def logits(session: Any, rows: list[list[int]]) -> np.ndarray:
        ids, mask = np.zeros((2, len(rows), len(rows[-1])), dtype=np.int64)
        for at, row in enumerate(rows):
            ids[at, : len(row)], mask[at, : len(row)] = row, 1
        return session.run(None, dict(zip(inputs, (ids, mask), strict=True)))[0]

    def predict(session: Any, streams: int, batch: int, given: list[str]) -> list[str]:
        rows = [encoding.ids for encoding in encoder.encode_batch_fast(given)]
        order = np.argsort([len(row) for row in rows])
        batches = [[rows[at] for at in order[start : start + batch]] for start in range(0, len(rows), batch)]
        with ThreadPoolExecutor(streams) as pool:
            found = np.concatenate(list((pool.map if batches[1:] else map)(partial(logits, session), batches)))
        return [model.config.id2label[at] for at in found[np.argsort(order)].argmax(1)]

    cores, settings = int(os.environ["OMP_NUM_THREADS"]), []
    for streams in {1, cores}:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores // streams
        session = onnxruntime.InferenceSession(rounded, options)
        settings += [partial(predict, session, streams, batch) for batch in (8, 16, 32)]
    for_one, for_many = (
        min(settings, key=lambda setting: timeit(partial(setting, texts(draw.spare[:count])), number=600 // count))
        for count in (1, 300)
    )
    return lambda given: (for_many if given[1:] else for_one)(given)


def tfidf(trial: Trial, draw: Draw) -> Predict:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    if trial.data_set.language == "Chinese":  # which has no spaces
        features = TfidfVectorizer(analyzer="char", ngram_range=(1, 2), sublinear_tf=True)
    else:
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        features = make_union(words, TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True))
    model = make_pipeline(features, LinearSVC(class_weight="balanced", random_state=trial.seed))
    return model.fit(texts(draw.labelled), labels(draw.labelled)).predict


def setfit(trial: Trial, draw: Draw) -> Predict:
    """As in its paper's script: 20 pairs of each kind a row, one epoch, batches of 16, and a rate of 2e-5."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained("sentence-transformers/paraphrase-mpnet-base-v2")
    arguments = TrainingArguments(
        str(trial.scratch), num_iterations=20, max_length=256, save_strategy="no", seed=trial.seed
    )
    rows = Dataset.from_dict({"text": texts(draw.labelled), "label": labels(draw.labelled)})
    Trainer(model, arguments, rows).train()
    return model.predict


def model2vec(trial: Trial, draw: Draw) -> Predict:
    """Distilled from the small encoder."""
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    model = StaticModelForClassification.from_static_model(model=distill(SMALL_ENCODERS[trial.data_set.language]))
    return model.fit(texts(draw.labelled), labels(draw.labelled), min_epochs=20).to_pipeline().predict
