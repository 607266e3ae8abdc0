"""Accuracy against texts a second, for our forms and every peer, all trained on a set's first 1,000 rows.

    pip install setfit "model2vec[train]" skeletoken    # its `distill` extra would downgrade transformers
    python scripts/benchmarks/frontier.py DATA/banking77 WORK_FOLDER --plot docs/frontier.svg

Models are kept in WORK_FOLDER, so the script resumes. Without --plot it only trains. Plot on a quiet machine.
"""

import argparse
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import accuracy as bench
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from measuring import race, timed
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from stock import stock_trainer
from stock_int8 import at_its_best, write_stock_int8
from transformers import pipeline

import hf_bert_blend as blend

ROWS, TIMED_TEXTS, STOCK_RATE, STOCK_EPOCHS = 1000, 1000, 2e-4, 20  # stock's best in accuracy.py's grid
SMALL = bench.ENGLISH
OURS = {  # the model, and the export's options
    "default, fp32": ("default", None),
    "default, --fastest": ("default", {"fastest": True}),
    "quick, fp32": ("quick", None),
    "quick, --int8": ("quick", {"int8": True}),
    "quick, --fastest": ("quick", {"fastest": True}),
    "quick, --within 5": ("quick", {"fastest": True, "within": 5}),
    "quick, --within 20": ("quick", {"fastest": True, "within": 20}),
}
LABEL_OFFSETS = dict.fromkeys(["SetFit", "stock pipeline", "stock, ONNX Runtime int8", "quick, --int8"], (0, -13))
LABEL_OFFSETS["quick, fp32"] = (-30, 0)
System = Callable[[list[str]], Any]  # gives each text's label id


def train_stock(texts: list[str], labels: list[int], folder: Path) -> None:
    settings = {"learning_rate": STOCK_RATE, "num_train_epochs": STOCK_EPOCHS, "seed": 0}
    settings |= {"train_sampling_strategy": "group_by_length"}
    trainer = stock_trainer(SMALL, {"text": texts, "labels": labels}, max(labels) + 1, **settings)
    trainer.train()
    trainer.save_model(folder)
    write_stock_int8(trainer.model, trainer.processing_class, 128, folder)


def train_setfit(texts: list[str], labels: list[int], folder: Path) -> None:
    """Ten pairs a row. Its head's default penalty is far too strong for 77 labels, so that is cross-validated."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(SMALL)
    model.model_head = LogisticRegressionCV(Cs=[1, 10, 100], cv=3, max_iter=300, class_weight="balanced")
    arguments = TrainingArguments(output_dir=str(folder.with_suffix(".run")), num_iterations=5, save_strategy="no")
    Trainer(model, arguments, Dataset.from_dict({"text": texts, "label": labels})).train()
    model.save_pretrained(folder)


def train_model2vec(texts: list[str], labels: list[int], folder: Path) -> None:
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    model = StaticModelForClassification.from_static_model(model=distill(SMALL))
    model.fit(texts, [str(label) for label in labels], min_epochs=20).to_pipeline().save_pretrained(str(folder))


def train_tfidf(texts: list[str], labels: list[int], folder: Path) -> None:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    pieces = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True)
    model = make_pipeline(make_union(words, pieces), LinearSVC(class_weight="balanced")).fit(texts, labels)
    folder.mkdir()
    (folder / "model.pickle").write_bytes(pickle.dumps(model))


PEERS = {"tfidf": train_tfidf, "model2vec": train_model2vec, "stock": train_stock, "setfit": train_setfit}


def peers(work: Path, texts: list[str]) -> dict[str, System]:
    from model2vec.inference import StaticModelPipeline
    from setfit import SetFitModel

    stock, static = (
        pipeline("text-classification", str(work / "stock")),
        StaticModelPipeline.from_pretrained(work / "model2vec"),
    )

    def by_pipeline(texts: list[str]) -> np.ndarray:
        order = np.argsort([len(text) for text in texts])
        found = stock([texts[index] for index in order], batch_size=32)
        return np.array([stock.model.config.label2id[row["label"]] for row in found])[np.argsort(order)]

    return {
        "stock pipeline": by_pipeline,
        "stock, ONNX Runtime int8": at_its_best(work / "stock", texts[:500]),
        "SetFit": SetFitModel.from_pretrained(str(work / "setfit")).predict,
        "model2vec": lambda texts: static.predict(texts).astype(int),
        "TF-IDF": pickle.loads((work / "tfidf" / "model.pickle").read_bytes()).predict,
    }


def ours(work: Path, rows: bench.Rows, name: str) -> Path:
    model, options = OURS[name]
    if not (work / model).exists():
        blend.train(rows, work / model, effort="quick" if model == "quick" else "normal")
    folder = work / (name.replace(", -", "").replace(" ", "-") if options else model)
    if not folder.exists():
        blend.export(work / model, folder, **options)
    return folder


def labelling(folder: Path, names: list[str]) -> System:
    predictor, ids = blend.Predictor.from_pretrained(folder), {name: index for index, name in enumerate(names)}
    return lambda texts: [ids[row["label"]] for row in predictor(texts)]


def plot(points: dict[str, tuple[float, float]], path: Path) -> None:
    axes = Figure(figsize=(8.5, 4.6), layout="constrained").subplots()
    for name, (rate, score) in points.items():
        colour, marker = ("#0b63ce", "o") if name in OURS else ("#555555", "s")
        axes.scatter(rate, score, color=colour, marker=marker)
        offset = LABEL_OFFSETS.get(name, (0, 7))
        axes.annotate(name, (rate, score), offset, textcoords="offset points", ha="center", color=colour, size=8)
    axes.set(xscale="log", xlabel="Texts a second, on two cores", ylabel="Macro-F1")
    axes.set_title("banking77 from 1,000 labelled rows: our forms (circles) and peers (squares)", size=11)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(0.09)
    axes.grid(alpha=0.25)
    with rc_context({"svg.fonttype": "none"}):
        axes.figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", help="train only these, such as stock,ours", default=",".join([*PEERS, "ours"]))
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    rows, test = bench.read(options.data / "train.csv")[:ROWS], bench.read(options.data / "test.csv")
    (names, labels, truth), texts, work = bench.as_ids(rows, test), bench.texts(test), options.work
    work.mkdir(parents=True, exist_ok=True)
    for name, train in PEERS.items():
        if name in options.only and not (work / name).exists():
            train(bench.texts(rows), labels.tolist(), work / name)
    folders = {name: ours(work, rows, name) for name in OURS if "ours" in options.only}
    if options.plot:
        systems = peers(work, texts) | {name: labelling(folder, names) for name, folder in folders.items()}
        scores = {n: 100 * bench.TASK.metrics(np.asarray(s(texts)), truth)["macro_f1"] for n, s in systems.items()}
        jobs = {name: timed(system, texts[:TIMED_TEXTS]) for name, system in systems.items()}
        rates = race("Texts", jobs, TIMED_TEXTS, 3)
        print("\n" + "\n".join(f"{name}: macro-F1 {score:.1f}" for name, score in scores.items()))
        plot({name: (rates[name], scores[name]) for name in systems}, options.plot)


if __name__ == "__main__":
    main()
