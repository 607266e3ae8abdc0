from typing import Any

import torch
from transformers import TrainerCallback


class PullBack(TrainerCallback):
    """Ends training part of the way back to the encoder's present weights (Wortsman et al. 2022).

    It acts within the last step, so the last evaluation and the last checkpoint are of the final model.
    """

    def __init__(self, encoder: Any, share: float) -> None:
        self.encoder, self.share = encoder, share
        self.start = {name: value.to("cpu", copy=True) for name, value in encoder.state_dict().items()}

    @torch.no_grad()
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == state.max_steps:
            weights = self.encoder.state_dict()
            for name, value in weights.items():
                if value.is_floating_point():
                    value.lerp_(self.start[name].to(value.device), self.share)
            self.encoder.load_state_dict(weights)
