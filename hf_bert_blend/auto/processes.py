"""Sharing work between the processes that a launcher started."""

import atexit
import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TypeVar, cast

import numpy as np
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object
from torch import distributed

from ..base.devices import current_device
from ..base.errors import BertBlendError
from ..base.texts import Text
from ..inference.predictor import Predictor

Result = TypeVar("Result")


@atexit.register
def _end_gloo_threads() -> None:
    """End gloo's threads. One that frees a tensor as the interpreter exits aborts, and the launcher kills the rest."""
    if distributed.is_available() and distributed.is_initialized() and distributed.get_backend() == "gloo":
        gc.collect()  # a finished trainer's wrapper still holds the group
        distributed.destroy_process_group()


@contextmanager
def _native_output_to_stderr() -> Iterator[None]:
    """Redirect standard output, where the gloo of torch 2.10 announces its peers and would spoil `--json`."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


class Processes:
    """This process's place among a launcher's. Without a launcher it is alone, and the main one."""

    def __init__(self) -> None:
        device = current_device()
        if device.index:  # Trainer always takes the first, and a launcher gives each process its own
            raise BertBlendError(
                f"`--device {device}` is only for predicting in one process. Give `--device {device.type}`, and "
                f"choose the GPU with CUDA_VISIBLE_DEVICES={device.index}."
            )
        with _native_output_to_stderr() if "LOCAL_RANK" in os.environ else nullcontext():
            # The others wait while the main process downloads encoders and reads every row with them.
            state = PartialState(cpu=device.type == "cpu", timeout=timedelta(days=1))
        self.count = state.num_processes
        self.index = state.process_index
        self.is_main = state.is_main_process

    def on_main(self, job: Callable[[], Result]) -> Result:
        """Run a job once. Every process gets its result, or its error, so that none is left waiting."""
        if self.count == 1:
            return job()
        outcome: list[object] = [None]
        if self.is_main:
            try:
                outcome = [job()]
            except BertBlendError as error:
                outcome = [error]
        if isinstance(result := broadcast_object_list(outcome)[0], BertBlendError):
            raise result
        return cast(Result, result)

    def any(self, flag: bool) -> bool:
        """Say whether the flag is set in any process."""
        return any(gather_object([flag]))

    def shared(self, read: Callable[[Sequence[Text]], list[np.ndarray]], texts: Sequence[Text]) -> list[np.ndarray]:
        """Split the texts among the processes, and give each process all of `read`'s arrays of [texts, ...]."""
        shares = gather_object([read(texts[self.index :: self.count])])
        order = np.concatenate([np.arange(index, len(texts), self.count) for index in range(self.count)]).argsort()
        return [np.concatenate(parts)[order] for parts in zip(*shares[: max(len(texts), 1)], strict=True)]

    def logits(self, predictor: Predictor, texts: Sequence[Text], output: str = "logits") -> np.ndarray:
        return self.shared(lambda some: [predictor.logits(some, output)], texts)[0]
