"""Token ids to logits or embeddings, by torch or by ONNX Runtime. Neither is imported until its backend is made."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from copy import copy, deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from ..base.devices import cpu_capabilities, current_device, explained_memory_errors, is_out_of_memory
from ..base.errors import BertBlendError
from ..base.quiet import quiet_libraries
from ..base.records import ExportFacts

if TYPE_CHECKING:
    from onnxruntime import InferenceSession
    from transformers import PreTrainedModel

State = TypeVar("State")
Batch = dict[str, np.ndarray]
Batches = Sequence[Callable[[], Batch]]  # each is built only when its turn comes
ALONE_BEYOND = 256  # an export gives a text of more tokens a batch to itself
_BF16_FROM_WIDTH = 384  # the narrowest at which its gain was measured


class Backend(Protocol):
    batch_tokens: int
    spare_tokens: float  # the padding that costs as much as one more batch

    def run(self, batches: Batches, outputs: Sequence[str]) -> list[list[np.ndarray]]:
        """Return each batch's `outputs`, which are `logits`, `embeddings` or, for `blend`, `layer_shares`."""


def _is_worth_streams(batches: Batches, cores: int) -> bool:
    """Tell whether there are batches enough to give each core its own, which beats sharing every batch."""
    return 1 < cores <= len(batches) // 2


def moved_to_cpu(state: State, model: "PreTrainedModel") -> State:
    """Copy `state` with `model` on the CPU, so that a pickle of it opens on a machine with no GPU."""
    from torch.nn import Parameter

    copies: dict[int, object] = {id(buffer): buffer.cpu() for buffer in model.buffers() if not buffer.is_cpu}
    away = (weight for weight in model.parameters() if not weight.is_cpu)
    copies |= {id(weight): Parameter(weight.detach().cpu(), weight.requires_grad) for weight in away}
    return deepcopy(state, copies) if copies else state


def reads_in_bf16(model: "PreTrainedModel") -> bool:
    """Say whether to run a model's encoder in bf16: where it is wide, and on a CPU that has the instructions."""
    is_wide = model.config.hidden_size >= _BF16_FROM_WIDTH
    return is_wide and model.device.type == "cpu" and bool(cpu_capabilities().get("avx512_bf16"))


class TorchBackend:
    """Runs a trained model on its own device. Unless it `is_exact`, a CPU that gains by bf16 uses that."""

    spare_tokens = np.inf

    def __init__(self, model: "PreTrainedModel", is_exact: bool = False) -> None:
        self.is_exact = is_exact
        self._use(model.eval())

    def exact(self) -> "TorchBackend":
        """Return a backend of the same model that keeps to fp32 on a CPU."""
        return TorchBackend(self.model, is_exact=True)

    def _use(self, model: "PreTrainedModel") -> None:
        self.model = model
        self.cpu_bf16 = not self.is_exact and reads_in_bf16(model)
        self.was_on_gpu = model.device.type != "cpu"
        self.batch_tokens = 32_768 if self.was_on_gpu else 1536

    @classmethod
    def load(cls, folder: Path) -> "TorchBackend":
        import torch

        from ..modeling import BertBlendForSequenceClassification

        try:
            with quiet_libraries(), explained_memory_errors():
                model = BertBlendForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
        except (OSError, ValueError, RuntimeError) as error:
            raise BertBlendError(f"Cannot load {folder}: {error}") from None
        return cls(model.to(current_device()))

    def __getstate__(self) -> dict[str, object]:
        return moved_to_cpu(vars(self), self.model)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.is_exact = bool(state.get("is_exact"))
        self._use(self.model.to(current_device()) if state.get("was_on_gpu") else self.model)

    @property
    def novelty(self) -> dict[str, np.ndarray]:
        """Return the fields of the out-of-distribution detector, where the weights hold one."""
        buffers = self.model.novelty.named_buffers() if self.model.novelty else ()
        return {name: values.float().cpu().numpy() for name, values in buffers}

    def _run_one(self, batch: Batch, outputs: Sequence[str]) -> list[np.ndarray]:
        """Run a batch. One that does not fit in memory is halved, and later ones are made no larger."""
        rows, length = batch["input_ids"].shape
        with explained_memory_errors():
            try:
                return self._forward(batch, outputs)
            except RuntimeError as error:
                if rows == 1 or not is_out_of_memory(error):
                    raise
        # Outside the handler, whose traceback would keep the failed pass's tensors alive.
        self.batch_tokens = min(self.batch_tokens, rows * length // 2)
        halves = [
            self._run_one({name: values[half] for name, values in batch.items()}, outputs)
            for half in (slice(rows // 2), slice(rows // 2, None))
        ]
        return [np.concatenate(parts) for parts in zip(*halves, strict=True)]

    def _forward(self, batch: Batch, outputs: Sequence[str]) -> list[np.ndarray]:
        import torch

        model = self.model
        device = self.model.device
        inputs = {name: torch.from_numpy(values).to(device) for name, values in batch.items()}
        with torch.inference_mode():
            half = torch.bfloat16 if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else torch.float16
            half = torch.bfloat16 if self.cpu_bf16 else half
            with torch.autocast(device.type, half) if device.type == "cuda" or self.cpu_bf16 else nullcontext():
                reading = model.model.read(**inputs)
            reading = reading._replace(layers=reading.layers.to(model.dtype), tokens=reading.tokens.to(model.dtype))
            return [model.output_of(reading, name).float().cpu().numpy() for name in outputs]

    def run(self, batches: Batches, outputs: Sequence[str]) -> list[list[np.ndarray]]:
        import torch

        cores = torch.get_num_threads()
        if self.model.device.type != "cpu" or not _is_worth_streams(batches, cores):
            return [self._run_one(batch(), outputs) for batch in batches]
        try:
            with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
                return list(pool.map(lambda batch: self._run_one(batch(), outputs), batches))
        finally:
            torch.set_num_threads(cores)


def _cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdigit() and int(limit) else available


def _batch_shape(facts: ExportFacts) -> tuple[int, float]:
    """Return a batch's tokens, and the most of them that may be padding. A small batch stays in the cache."""
    if not (exits := facts.get("exits")):
        return ALONE_BEYOND, 24.0
    staying = max(1 - exits[0]["share"], 0.25) if exits[0]["layers"] == 0 else 1
    return round(2 * ALONE_BEYOND / staying), 24.0 / staying


class OnnxBackend:
    """Runs an export's graph. It keeps the bytes, since each number of threads opens its own session, at any time."""

    def __init__(self, path: Path, facts: ExportFacts | None = None) -> None:
        if not find_spec("onnxruntime"):
            raise BertBlendError("An export needs ONNX Runtime: install this package with its `onnx` extra.")
        self.path = path.absolute()
        self.batch_tokens, self.spare_tokens = _batch_shape(facts or {})
        self._graph = path.read_bytes()
        weights = path.with_name(f"{path.name}.data")  # only a graph of about 2 GB or more has one
        self._weights = {weights.name: weights.read_bytes()} if weights.exists() else {}
        self._sessions: dict[int, InferenceSession] = {}
        self._threads: int | None = None

    def __getstate__(self) -> dict[str, object]:
        """Leave out the session, which cannot be pickled. A copy opens its own."""
        return vars(self) | {"_sessions": {}}

    def on_one_core(self) -> "OnnxBackend":
        """Return the same graph, for a caller that gives each core a batch."""
        other = copy(self)
        other._threads = 1
        return other

    def _session(self, threads: int) -> "InferenceSession":
        import onnxruntime

        if threads not in self._sessions:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            options.log_severity_level = 3
            # A plan for each batch shape would only pile up.
            options.enable_mem_pattern = False
            # On a CPU these two fused operators are slower than their parts.
            slow = ["SkipLayerNormFusion", "BiasGeluFusion"]
            for name, content in self._weights.items():
                options.add_external_initializers_from_files_in_memory([name], [content], [len(content)])
            try:
                self._sessions[threads] = onnxruntime.InferenceSession(
                    self._graph, options, ["CPUExecutionProvider"], disabled_optimizers=slow
                )
            except Exception as error:  # ONNX Runtime's errors share no base class
                raise BertBlendError(f"{self.path} is cut short or damaged ({error}). Export it again.") from None
        return self._sessions[threads]

    def run(self, batches: Batches, outputs: Sequence[str]) -> list[list[np.ndarray]]:
        cores = self._threads or _cores()
        streams = cores if _is_worth_streams(batches, cores) else 1
        session = self._session(cores // streams)
        names = [spec.name for spec in session.get_inputs()]
        if missing := set(outputs) - {spec.name for spec in session.get_outputs()}:
            raise BertBlendError(
                f"{self.path} is from an earlier release, and gives no {min(missing)}. Export it again."
            )

        def run_one(make: Callable[[], Batch]) -> list[np.ndarray]:
            batch = make()
            return session.run(list(outputs), {name: batch[name] for name in names})

        if streams == 1:
            return [run_one(batch) for batch in batches]
        with ThreadPoolExecutor(streams) as pool:
            return list(pool.map(run_one, batches))
