"""Time and memory as the rows grow, survival of kills, and one process against two.

    python scripts/benchmarks/scale.py FILE [--parts read,predict,train,kills,processes]

FILE is a labelled CSV of short English texts, repeated to make more rows. A tiny random encoder keeps the model's
own cost from hiding anything; only `processes` uses the real one.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import pandas as pd
from datasets import Dataset
from measuring import run_measured
from transformers import AutoTokenizer, BertConfig, BertModel

from hf_bert_blend import read_dataset, train

REAL = "sentence-transformers/all-MiniLM-L6-v2"
COMMAND = [sys.executable, "-m", "hf_bert_blend"]
TRAINER = """
import sys, datasets, transformers, hf_bert_blend as blend
encoder, folder, kind, labels, steps, batch = sys.argv[1:]
rows = datasets.load_from_disk(folder)
arguments = blend.BertBlendTrainingArguments(
    folder + "-out", max_steps=int(steps), per_device_train_batch_size=int(batch), save_strategy="no",
    disable_tqdm=True, warm_start=kind != "timed")
trainer = blend.BertBlendTrainer(
    blend.BertBlendForSequenceClassification.from_encoder_pretrained(encoder, num_labels=int(labels)), arguments,
    train_dataset=rows.to_iterable_dataset() if kind == "stream" else rows,
    processing_class=transformers.AutoTokenizer.from_pretrained(encoder))
rate = trainer.train().metrics["train_samples_per_second"]
if trainer.is_world_process_zero():
    print(rate)
"""


class Bench:
    def __init__(self, source: Path, folder: Path) -> None:
        self.rows, self.folder, self.encoder = read_dataset(source), folder, folder / "encoder"
        self.tokenizer = AutoTokenizer.from_pretrained(REAL)
        shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 1, "intermediate_size": 16}
        for part in (BertModel(BertConfig(**shape)), self.tokenizer):
            part.save_pretrained(self.encoder)

    def frame(self, count: int) -> pd.DataFrame:
        rows = islice(cycle(self.rows), count)
        return pd.DataFrame({**row, "text": f"{row['text']} {number}"} for number, row in enumerate(rows))

    def file(self, count: int, kind: str = "csv") -> Path:
        path, frame = self.folder / f"{count}.{kind}", self.frame(count)
        if kind == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            getattr(frame, f"to_{kind}")(path, index=False)
        return path

    def arrow(self, count: int) -> Path:
        frame, path = self.frame(count), self.folder / f"arrow-{count}"
        labels = frame["label"].map(self.rows.label_names.index).tolist()
        Dataset.from_dict({**self.tokenizer(frame["text"].tolist()), "labels": labels}).save_to_disk(path)
        return path

    @staticmethod
    def report(name: str, *command: object) -> None:
        print("| {} | {:.1f} s | {:.0f} MB |".format(name, *run_measured(*command)), flush=True)

    def read(self) -> None:
        self.report("inspect, 500,000 rows", *COMMAND, "inspect", self.file(500_000))

    def predict(self) -> None:
        train(self.file(500), self.folder / "model", encoder=self.encoder, epochs=0, verbose=False)
        for kind in ("csv", "jsonl", "parquet"):
            for count in (20_000, 200_000):
                files = ["--input", self.file(count, kind), "--output", self.folder / f"out.{kind}"]
                self.report(f"predict, {count:,} rows, {kind}", *COMMAND, "predict", self.folder / "model", *files)

    def train(self) -> None:
        for count in (20_000, 200_000):
            script = [sys.executable, "-c", TRAINER, self.encoder, self.arrow(count)]
            for kind in ("disk", "stream"):
                self.report(
                    f"trainer, {count:,} rows, {kind}", *script, kind, len(self.rows.label_names), count // 128, 128
                )
            options = ["-o", self.folder / f"m{count}", "--encoder", self.encoder, "--epochs", 1, "--batch-size", 128]
            self.report(f"train, {count:,} rows, csv", *COMMAND, "train", self.file(count), *options)

    def kills(self, wanted: int = 20) -> None:
        """Each kill comes at a random moment after the rows are read: in loading, training, a checkpoint or saving."""
        command = [*COMMAND, "train", self.file(2000), "--encoder", self.encoder, "--resume", "-o"]

        def attempt(name: str, patience: float | None) -> tuple[bool, float]:
            process = subprocess.Popen(
                [*command, self.folder / name], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
            process.stderr.readline()
            start = time.perf_counter()
            try:
                error = process.communicate(timeout=patience)[1]
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
                return False, 0
            if process.returncode:
                raise RuntimeError(error.decode()[-2000:])
            return True, time.perf_counter() - start

        def model(name: str) -> list[bytes]:
            return [(self.folder / name / file).read_bytes() for file in ("model.safetensors", "config.json")]

        seconds, generator = attempt("unbroken", None)[1], random.Random(0)
        killed = runs = same = 0
        while killed < wanted:
            runs += 1
            while not attempt(f"run-{runs}", generator.uniform(0, seconds * 0.7) if killed < wanted else None)[0]:
                killed += 1
            same += model(f"run-{runs}") == model("unbroken")
        print(f"{killed} kills over {runs} runs: {same} ended byte for byte as the unbroken run did.")

    def processes(self) -> None:
        script, rates = self.folder / "trainer.py", {}
        script.write_text(TRAINER)
        for count in (1, 2):
            launch = ["-m", "torch.distributed.run", "--master_addr", "127.0.0.1", "--nproc_per_node", count, script]
            options = [REAL, self.arrow(2000), "timed", len(self.rows.label_names), 40, 32]
            environment = {**os.environ, "OMP_NUM_THREADS": "1"}
            printed = subprocess.check_output([sys.executable, *map(str, launch + options)], env=environment, text=True)
            rates[f"{count} process(es)"] = float(printed.splitlines()[-1])
        print("Rows a second, batch 32 and one thread each:", json.dumps(rates))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--parts", default="read,predict,train,kills,processes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.file, Path(folder))
        for part in options.parts.split(","):
            getattr(bench, part)()


if __name__ == "__main__":
    main()
