"""The fastest peer: a stock model in ONNX Runtime int8, sorted by length. Predicting imports no torch, as with ours."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

INPUTS = ["input_ids", "attention_mask"]
CORES = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)


def write_stock_int8(model: Any, tokenizer: Any, max_length: int, folder: Path) -> None:
    import torch
    from onnxruntime.quantization import QuantType, quantize_dynamic

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            return self.model(ids, mask).logits

    folder.mkdir(parents=True, exist_ok=True)
    example = tokenizer(["a b c", "a"], padding=True, return_tensors="pt")
    axes, exact = {name: {0: "rows", 1: "tokens"} for name in INPUTS}, folder / "fp32.onnx"
    inputs = tuple(example[name] for name in INPUTS)
    torch.onnx.export(Logits().eval(), inputs, exact, input_names=INPUTS, dynamic_axes=axes, dynamo=False)
    # Without VNNI, eight-bit weights would saturate and cost the peer accuracy. Its speed is the same.
    quantize_dynamic(exact, folder / "int8.onnx", weight_type=QuantType.QInt8, per_channel=True, reduce_range=True)
    exact.unlink()
    copy = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    copy.no_padding()
    copy.enable_truncation(max_length)
    copy.save(str(folder / "tokenizer.json"))


class StockInt8:
    def __init__(self, folder: str | Path, streams: int, rows: int) -> None:
        self.streams, self.rows, options = streams, rows, onnxruntime.SessionOptions()
        options.intra_op_num_threads = CORES // streams
        self.session = onnxruntime.InferenceSession(Path(folder, "int8.onnx"), options)
        self.tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))

    def _run(self, rows: list[list[int]]) -> np.ndarray:
        ids, mask = np.zeros((2, len(rows), len(rows[-1])), dtype=np.int64)
        for index, row in enumerate(rows):
            ids[index, : len(row)], mask[index, : len(row)] = row, 1
        return self.session.run(None, dict(zip(INPUTS, (ids, mask), strict=True)))[0]

    def __call__(self, texts: list[str]) -> np.ndarray:
        rows = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]
        order = np.argsort([len(row) for row in rows])
        batches = [[rows[i] for i in order[start : start + self.rows]] for start in range(0, len(rows), self.rows)]
        with ThreadPoolExecutor(self.streams) as pool:
            return np.concatenate(list(pool.map(self._run, batches)))[np.argsort(order)].argmax(1)


def at_its_best(folder: Path, texts: list[str]) -> StockInt8:
    """With the threads and the batch size that are fastest on these texts."""
    trials = []
    for streams in {1, CORES}:
        peer = StockInt8(folder, streams, 1)
        is_long = np.mean([len(row) for row in peer.tokenizer.encode_batch_fast(texts)]) > 100
        for peer.rows in (1, 4) if is_long else (8, 16, 32):
            peer(texts[: 2 * peer.rows])
            start = time.perf_counter()
            peer(texts)
            trials.append((time.perf_counter() - start, streams, peer.rows))
    return StockInt8(folder, *min(trials)[1:])
