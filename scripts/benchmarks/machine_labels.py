"""100 people's labels with 3,000 machine labels, beside each alone.

    python scripts/benchmarks/machine_labels.py DATA_FOLDER [--sets sst2] [--runs 5] [--encoder NAME]

The machine is flan-t5-small, asked in words, or for banking77 the nearest label name by all-MiniLM-L12-v2. `spoilt`
then gives the next label to a third of the rows: all those of the first labels. The encoder stays frozen.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accuracy import ENGLISH, Results, Rows, read, texts
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from hf_bert_blend import FitSettings, TextClassifier, fit

QUESTIONS = {
    "sst2": "Is this review positive or negative?",
    "ag_news": "Is this news about world, sports, business or science and technology?",
    "tweeteval_emotion": "Does this tweet show anger, joy, optimism or sadness?",
}
SETS = (*QUESTIONS, "banking77")
SYSTEMS = ("people", "machine", "both")
MACHINE_ROWS = 3000
PEOPLE_ROWS = 100


@torch.inference_mode()
def asked(question: str, rows: Rows, names: list[str]) -> np.ndarray:
    """[rows, labels]: the logit of each name's first token, less its mean, since a small model has favourites."""
    tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
    model = AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")
    first_tokens = [tokenizer.encode(name)[0] for name in names]
    order = np.argsort([len(row["text"]) for row in rows])
    parts = []
    for batch in np.array_split(order, len(rows) // 32):
        inputs = tokenizer([f"{rows[i]['text']}\n{question}" for i in batch], padding=True, return_tensors="pt")
        start = torch.zeros(len(batch), 1, dtype=torch.long)
        parts.append(model(**inputs, decoder_input_ids=start).logits[:, 0, first_tokens])
    logits = torch.cat(parts).numpy()[np.argsort(order)]
    return logits - logits.mean(0)


def nearest(rows: Rows, names: list[str]) -> np.ndarray:
    settings = FitSettings(encoder="sentence-transformers/all-MiniLM-L12-v2", epochs=0)
    embed = fit([{"text": name, "label": name} for name in names[:2]], settings).predictor().embed
    return embed(texts(rows)) @ embed([name.replace("_", " ") for name in names]).T


def machine_rows(name: str, rows: Rows, is_spoilt: bool, results: Results) -> Rows:
    names = sorted({row["label"] for row in rows})

    def label() -> dict[str, Any]:
        scores = asked(QUESTIONS[name], rows, names) if name in QUESTIONS else nearest(rows, names)
        return {"labels": scores.argmax(1).tolist()}

    labels = np.array(results.get({"set": name, "system": "labeller"}, label)["labels"])
    if is_spoilt:
        spoilt = np.argsort(labels, kind="stable")[: len(labels) // 3]
        labels[spoilt] = (labels[spoilt] + 1) % len(names)
    return [{"text": row["text"], "label": names[index]} for row, index in zip(rows, labels, strict=True)]


def measure(system: str, people: Rows, machine: Rows, test: Rows, encoder: str) -> dict[str, float]:
    classifier = TextClassifier(encoder=encoder, epochs=0)
    machine_labels = machine if system == "both" else None
    classifier.fit(machine if system == "machine" else people, machine_labels=machine_labels)
    claimed = classifier.results_["metrics"].get("accuracy")
    return {"accuracy": classifier.score(texts(test), [row["label"] for row in test]), "claimed": claimed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, default=Path("runs/machine_labels.jsonl"))
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--encoder", default=ENGLISH)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    results = Results(options.results)
    for name in options.sets.split(","):
        train, test = read(options.data / name / "train.csv"), read(options.data / name / "test.csv")[:1000]
        pool = train[5 * PEOPLE_ROWS :][:MACHINE_ROWS]
        for is_spoilt in (False, True):
            machine = machine_rows(name, pool, is_spoilt, results)
            right = statistics.mean(ours["label"] == true["label"] for ours, true in zip(machine, pool, strict=True))
            line = f"{name}{', spoilt' if is_spoilt else ''}: the labels {100 * right:.1f}"
            for system in SYSTEMS:
                key = {"set": name, "system": system, "encoder": options.encoder}
                key["spoilt"] = is_spoilt and system != "people"
                for run in range(min(options.runs, 1) if system == "machine" else options.runs):
                    people = train[run * PEOPLE_ROWS :][:PEOPLE_ROWS]
                    results.get(key | {"run": run}, measure, system, people, machine, test, options.encoder)
                if found := results.find(**key):
                    line += f", {system} {100 * statistics.mean(record['accuracy'] for record in found):.1f}"
            if claims := [record["claimed"] for record in found if record["claimed"]]:
                line += f" (claimed {100 * statistics.mean(claims):.1f})"
            print(line, flush=True)


if __name__ == "__main__":
    main()
