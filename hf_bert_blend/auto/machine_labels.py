"""The members of the ensemble that learn from a machine's labels, and count as far as people's rows bear them out.

One is a probe that learnt only the machine's labels. The other maps that probe's logits to the people's labels, and
so mends labels that the machine confuses.
"""

from functools import partial

from torch import Tensor

from ..training.linear_models import Linear, ridge
from ..training.linear_probe import Probe, linear_member
from ..training.objectives import Objective
from ..training.stacking import Member, WeightPrior, fit_weights
from ..training.targets import Targets

MACHINE = "machine"
CORRECTED = "machine, corrected"

_MACHINE_WEIGHT = WeightPrior(mean=1, deviation=0.35)
_CORRECTED_WEIGHT = WeightPrior(mean=0, deviation=1)
_CORRECTION_PENALTY = 0.3  # of the ridge regression, times the total variance of the machine's logits
_LEAST_GAIN = 2.0  # nats by which a member must beat a blind guess


def machine_members(machine: Probe, logits: Tensor, targets: Targets, objective: Objective) -> dict[str, Member]:
    """Return the members that beat chance on the people's rows, for which `machine` gives `logits`.

    `machine` has read no person's label, so every fold of cross-validation may share it.
    """
    prior_logits = objective.prior_logits(targets)
    weight, bias = machine.on_layers()
    plain = Member(logits - prior_logits, Linear(weight, bias - prior_logits), _MACHINE_WEIGHT)

    penalty = _CORRECTION_PENALTY * float(logits.var(0, correction=0).sum()) + 1e-6
    corrected = linear_member(partial(ridge, penalty=penalty), logits, targets, objective, _CORRECTED_WEIGHT)
    assert corrected.linear
    corrected = corrected._replace(linear=Linear(weight @ corrected.linear.weight, corrected.linear(bias)))

    chance = float(objective.loss(prior_logits.expand_as(logits), targets))

    def beats_chance(member: Member) -> bool:
        _, loss = fit_weights(
            [member._replace(held_out=member.held_out.nan_to_num())], targets, prior_logits, objective
        )
        # Two or three rows cannot show the whole gain, so there it is enough to halve the loss.
        return loss < max(chance - _LEAST_GAIN, chance / 2)

    if beats_chance(plain):
        return {MACHINE: plain, CORRECTED: corrected}
    return {CORRECTED: corrected} if beats_chance(corrected) else {}


def machine_weight(probe: Probe) -> float | None:
    """Return the uncorrected machine's share of the ensemble's weight, or None if its labels were set aside."""
    weights = probe.member_weights
    return weights.get(MACHINE, 0) / sum(weights.values()) if CORRECTED in weights else None
