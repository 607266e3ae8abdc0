"""How a model is spread over the cores. A lone batch gets them all; under load, a batch for each is faster."""

from copy import copy

from ..inference.backends import OnnxBackend, TorchBackend, _cores
from ..inference.predictor import Predictor


class Cores:
    def __init__(self, predictor: Predictor) -> None:
        backend, self._all, self._one = predictor.backend, predictor, copy(predictor)
        self.count, self._is_torch = 1, False  # a GPU takes one batch at a time
        if isinstance(backend, OnnxBackend):
            self.count, self._one.backend = _cores(), backend.on_one_core()
            self._one.logits(["Its session opens now, and not in several threads at once."])
        elif isinstance(backend, TorchBackend) and backend.model.device.type == "cpu":
            import torch

            self.count, self._is_torch = torch.get_num_threads(), True

    def predictor(self, is_alone: bool) -> Predictor:
        """For the calling thread, which has a thread count of its own in torch."""
        if self._is_torch:
            import torch

            if torch.get_num_threads() != (threads := self.count if is_alone else 1):
                torch.set_num_threads(threads)
        return self._all if is_alone else self._one
