"""How a model is spread over the cores. A lone batch gets them all; under load, a batch for each is faster."""

from copy import copy

from ..inference.backends import OnnxBackend, TorchBackend, _cores
from ..inference.predictor import Predictor


class Cores:
    def __init__(self, predictor: Predictor) -> None:
        backend = predictor.backend
        self._all = predictor
        self._one = copy(predictor)
        self.count = 1  # a GPU takes one batch at a time
        self._is_torch = False
        if isinstance(backend, OnnxBackend):
            self.count = _cores()
            self._one.backend = backend.on_one_core()
            self._one.logits(["Its session opens now, and not in several threads at once."])
        elif isinstance(backend, TorchBackend) and backend.model.device.type == "cpu":
            import torch

            self.count = torch.get_num_threads()
            self._is_torch = True

    def predictor(self, is_alone: bool) -> Predictor:
        """Return the predictor for the calling thread, which has a thread count of its own in torch."""
        if self._is_torch:
            import torch

            if torch.get_num_threads() != (threads := self.count if is_alone else 1):
                torch.set_num_threads(threads)
        return self._all if is_alone else self._one
