"""Accuracy against texts a second, for our forms and every peer, all trained on a set's first 1,000 rows.

    pip install setfit "model2vec[train]" skeletoken    # its `distill` extra would downgrade transformers
    python scripts/benchmarks/frontier.py DATA/banking77 WORK_FOLDER --plot docs/frontier.svg

Models are kept in WORK_FOLDER, so the script resumes. Without --plot it only trains and scores. Plot on a quiet
machine. The next 3,000 training rows, without their labels, teach the exports that can learn from them.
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
from measuring import Job, race, timed
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from stock import stock_trainer
from stock_int8 import at_its_best, write_stock_int8
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

import hf_bert_blend as blend

ROWS, STOCK_RATE, STOCK_EPOCHS = 1000, 2e-4, 20  # stock's best in accuracy.py's grid
TIMED_SECONDS = 2  # a slow system gets fewer of the test rows, and a fast one gets them several times
OURS = {  # the model, and the export's options
    "default, fp32": ("default", None),
    "default, --fastest": ("default", {"fastest": True}),
    "default, --static": ("default", {"static": True}),
    "quick, fp32": ("quick", None),
    "quick, --fastest": ("quick", {"fastest": True}),
    "quick, --static": ("quick", {"static": True}),
}
LABEL_OFFSETS = dict.fromkeys(["SetFit", "stock pipeline", "quick, --fastest", "quick, --static"], (0, -13))
System = Callable[[list[str]], Any]  # gives each text's label id


def train_stock(encoder: str, texts: list[str], labels: list[int], folder: Path) -> None:
    settings = {"learning_rate": STOCK_RATE, "num_train_epochs": STOCK_EPOCHS, "seed": 0}
    settings |= {"train_sampling_strategy": "group_by_length"}
    trainer = stock_trainer(encoder, {"text": texts, "labels": labels}, max(labels) + 1, **settings)
    trainer.train()
    trainer.save_model(folder)
    write_stock_int8(trainer.model, trainer.processing_class, 128, folder)


def train_setfit(encoder: str, texts: list[str], labels: list[int], folder: Path) -> None:
    """Ten pairs a row. Its head's default penalty is far too strong for 77 labels, so that is cross-validated."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(encoder)
    model.model_head = LogisticRegressionCV(Cs=[1, 10, 100], cv=3, max_iter=300, class_weight="balanced")
    arguments = TrainingArguments(output_dir=str(folder.with_suffix(".run")), num_iterations=5, save_strategy="no")
    Trainer(model, arguments, Dataset.from_dict({"text": texts, "label": labels})).train()
    model.save_pretrained(folder)


def train_model2vec(encoder: str, texts: list[str], labels: list[int], folder: Path) -> None:
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    model = StaticModelForClassification.from_static_model(model=distill(encoder))
    model.fit(texts, [str(label) for label in labels], min_epochs=20).to_pipeline().save_pretrained(str(folder))


def train_tfidf(encoder: str, texts: list[str], labels: list[int], folder: Path) -> None:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    pieces = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char", ngram_range=(1, 2), sublinear_tf=True)
    features = make_union(words, pieces) if encoder == bench.ENGLISH else characters  # Chinese has no spaces
    model = make_pipeline(features, LinearSVC(class_weight="balanced")).fit(texts, labels)
    folder.mkdir()
    (folder / "model.pickle").write_bytes(pickle.dumps(model))


PEERS = {"tfidf": train_tfidf, "model2vec": train_model2vec, "stock": train_stock, "setfit": train_setfit}


def untrained_stock(encoder: str, labels: int, folder: Path) -> Path:
    """It is as fast as a trained one."""
    if not folder.exists():
        model = AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=labels)
        write_stock_int8(model, AutoTokenizer.from_pretrained(encoder), 128, folder)
    return folder


def peers(work: Path, texts: list[str]) -> dict[str, System]:
    """Those that have been trained."""
    systems: dict[str, System] = {}
    if (work / "stock").exists():
        stock = pipeline("text-classification", str(work / "stock"))

        def by_pipeline(texts: list[str]) -> np.ndarray:
            order = np.argsort([len(text) for text in texts])
            found = stock([texts[index] for index in order], batch_size=32)
            return np.array([stock.model.config.label2id[row["label"]] for row in found])[np.argsort(order)]

        systems |= {"stock pipeline": by_pipeline, "stock, ONNX Runtime int8": at_its_best(work / "stock", texts[:500])}
    if (work / "setfit").exists():
        from setfit import SetFitModel

        systems["SetFit"] = SetFitModel.from_pretrained(str(work / "setfit")).predict
    if (work / "model2vec").exists():
        from model2vec.inference import StaticModelPipeline

        static = StaticModelPipeline.from_pretrained(work / "model2vec")
        systems["model2vec"] = lambda texts: static.predict(texts).astype(int)
    if (work / "tfidf").exists():
        systems["TF-IDF"] = pickle.loads((work / "tfidf" / "model.pickle").read_bytes()).predict
    return systems


def ours(work: Path, rows: bench.Rows, name: str, encoder: str | None) -> Path:
    model, options = OURS[name]
    if not (work / model).exists():
        settings = {"effort": "quick"} if model == "quick" else {"encoder": encoder, "epochs": 0} if encoder else {}
        blend.train(rows[:ROWS], work / model, **settings)
    folder = work / (name.replace(", -", "") if options else model)
    if not folder.exists():
        unlabelled = {"text": bench.texts(rows[ROWS:][: bench.UNLABELLED_ROWS])}
        blend.export(work / model, folder, unlabelled=unlabelled, **options)
    return folder


def labelling(folder: Path, names: list[str]) -> System:
    predictor, ids = blend.Predictor.from_pretrained(folder), {name: index for index, name in enumerate(names)}
    return lambda texts: [ids[row["label"]] for row in predictor(texts)]


def rates_of(systems: dict[str, System], texts: list[str]) -> dict[str, float]:
    def job(system: System) -> Job:
        system(texts[:32])
        count = min(max(round(TIMED_SECONDS * 100 / timed(system, texts[:100])()), 200), len(texts))
        turn = timed(system, texts[:count])
        repeats = max(round(TIMED_SECONDS / turn()), 1)
        return lambda: sum(turn() for _ in range(repeats)) / (repeats * count)

    return race("Texts", {name: job(system) for name, system in systems.items()}, 1, 5)


def plot(points: dict[str, tuple[float, float]], title: str, path: Path) -> None:
    axes = Figure(figsize=(8.5, 4.6), layout="constrained").subplots()
    for name, (rate, score) in points.items():
        colour, marker = ("#0b63ce", "o") if name in OURS else ("#555555", "s")
        axes.scatter(rate, score, color=colour, marker=marker)
        offset = LABEL_OFFSETS.get(name, (0, 7))
        axes.annotate(name, (rate, score), offset, textcoords="offset points", ha="center", color=colour, size=8)
    axes.set(xscale="log", xlabel="Texts a second, on two cores", ylabel="Macro-F1")
    axes.set_title(f"{title} from 1,000 labelled rows: our forms (circles) and peers (squares)", size=11)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(0.09)
    axes.grid(alpha=0.25)
    with rc_context({"svg.fonttype": "none"}):
        axes.figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--forms", nargs="*", choices=OURS, default=list(OURS))
    parser.add_argument("--encoder", help="for the default, frozen, in place of its search")
    parser.add_argument("--scored", type=int, help="the test rows that are scored: all if not given")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    rows, test = bench.read(options.data / "train.csv"), bench.read(options.data / "test.csv")
    (names, labels, truth), texts, work = bench.as_ids(rows[:ROWS], test), bench.texts(test), options.work
    work.mkdir(parents=True, exist_ok=True)
    for name in options.peers.split(","):
        if name and not (work / name).exists():
            PEERS[name](bench.SETS[options.data.name].encoder, bench.texts(rows[:ROWS]), labels.tolist(), work / name)
    folders = {name: ours(work, rows, name, options.encoder) for name in options.forms}
    encoders = {
        name.partition(",")[0]: blend.Predictor.from_pretrained(path).config["encoder_name"]
        for name, path in folders.items()
        if "fastest" in name
    }
    stock = {name: untrained_stock(encoder, len(names), work / f"{name}-peer") for name, encoder in encoders.items()}
    systems = peers(work, texts) | {name: labelling(folder, names) for name, folder in folders.items()}
    results = bench.Results(work / "scores.jsonl")

    def score(system: System) -> dict[str, float]:
        return bench.TASK.metrics(np.asarray(system(texts[: options.scored])), truth[: options.scored])

    scores = {name: 100 * results.get({"system": name}, score, system)["macro_f1"] for name, system in systems.items()}
    print("\n".join(f"{name}: macro-F1 {found:.1f}" for name, found in scores.items()), flush=True)
    if options.plot:
        same = {f"{name}'s encoder, stock int8": at_its_best(path, texts[:160]) for name, path in stock.items()}
        rates = rates_of(systems | same, texts)
        plot({name: (rates[name], scores[name]) for name in systems}, options.data.name, options.plot)


if __name__ == "__main__":
    main()
