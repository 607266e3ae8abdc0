"""Open-set recognition: the odds that a text fits no label, from its novelty and from how far one logit stands out.

Those odds act as one more logit (a virtual logit: Wang et al. 2022). A model that was trained with `other` gives it
to that label. Any other model takes it off its confidence.
"""

from typing import NamedTuple

import numpy as np

# These were chosen with labels held out of banking77, clinc150 and thucnews, and on half of HINT3's messages.
_SLOPE = 2.0  # log-odds for each standard deviation of the two signals' sum
_REJECTED_SHARE = 1 / 8  # of the rows that fit a label, where there are no others to go by
_DOUBTED_SHARE = 0.01  # of them, whose confidence is halved or more in a model with no such label
_PRIOR_PRECISION = 4.0  # of those weights, in standard units
_HALF_BELIEVED_ROWS = 100  # with this many rows that fit no label, their share is put half way between theirs and 1/2


def _lead(logits: np.ndarray) -> np.ndarray:
    return logits.max(1) - logits.mean(1)


class Boundary(NamedTuple):
    """The log-odds of fitting no label, against the likeliest one, as a linear function. Logits are calibrated."""

    bias: float
    lead_weight: float  # of the highest logit's lead over their mean
    usual_lead: float  # a greater one counts for no more, since a linear head grows surer the further out a text is
    novelty_weight: float
    leeway: float  # taken off the log-odds, where the model has no label for such texts
    has_label: bool  # whether the model's last label is for them

    def rescaled(self, temperature: float) -> "Boundary":
        """Return the same boundary, for logits that have been divided by `temperature`."""
        return self._replace(
            bias=self.bias / temperature,
            usual_lead=self.usual_lead / temperature,
            novelty_weight=self.novelty_weight / temperature,
            leeway=self.leeway / temperature,
        )

    def log_odds(self, logits: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """Return [texts]. `logits` has a column for each of the model's labels."""
        own = logits[:, :-1] if self.has_label else logits
        return self.bias + self.lead_weight * _lead(own).clip(max=self.usual_lead) + self.novelty_weight * novelty

    def with_other(self, logits: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """Put the virtual logit last: in the place of the model's label for it, or else after its labels."""
        own = logits[:, :-1] if self.has_label else logits
        return np.column_stack([own, own.max(1) + self.log_odds(logits, novelty)]).astype(logits.dtype)

    def chance_of_fitting(self, logits: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, self.log_odds(logits, novelty) - self.leeway, dtype=float))


def share_of_others(is_other: np.ndarray, is_drawn: np.ndarray) -> float:
    """Estimate the share of the traffic that fits no label, from flags for the labelled rows.

    Rows that were drawn at random from the traffic show it. Without those, a few rows that fit no label are examples
    that someone added, and say little of how common they are.
    """
    if is_drawn.any():
        return float((is_other[is_drawn].sum() + 1) / (is_drawn.sum() + 2))
    belief = is_other.sum() / (is_other.sum() + _HALF_BELIEVED_ROWS)
    return float(belief * is_other.mean() + (1 - belief) / 2)


def _fitted_to_others(features: np.ndarray, is_other: np.ndarray, share: float, prior: np.ndarray) -> np.ndarray:
    """Fit a logistic regression about the `prior` weights, as if `share` of the rows fitted no label."""
    from scipy.optimize import minimize

    weights = np.where(is_other, 1, is_other.sum() / max((~is_other).sum(), 1) * (1 - share) / share)

    def loss(fitted: np.ndarray) -> float:
        odds = features @ fitted
        return weights @ (np.logaddexp(0, odds) - is_other * odds) + _PRIOR_PRECISION / 2 * np.sum(
            (fitted - prior) ** 2
        )

    return minimize(loss, prior).x


def fit_boundary(
    logits: np.ndarray, novelty: np.ndarray, targets: np.ndarray, has_label: bool, other_share: float | None = None
) -> Boundary:
    """Fit the boundary to rows that the model has not seen.

    Args:
        logits: [rows, labels], without the label for texts that fit none. Zeros leave novelty as the only signal.
        targets: [rows] of label indexes. One past the last is a row that fits no label.
        other_share: The share of such rows in the traffic. Without it, it is estimated from these rows alone.
    """
    is_other = targets >= logits.shape[1]
    signals = np.column_stack([_lead(logits), novelty]).astype(float)
    centre, spread = signals[~is_other].mean(0), signals[~is_other].std(0).clip(min=1e-3)
    usual_lead = float(np.median(signals[~is_other, 0]))
    standard = (signals.clip(max=[usual_lead, np.inf]) - centre) / spread
    direction = np.array([-1.0, 1.0]) * signals.any(0)
    direction *= _SLOPE / max((standard[~is_other] @ direction).std(), 1e-3)
    rejected, doubted = np.quantile(standard[~is_other] @ direction, [1 - _REJECTED_SHARE, 1 - _DOUBTED_SHARE])
    weights = np.append(-rejected, direction)
    if is_other.any():
        share = other_share or share_of_others(is_other, np.zeros_like(is_other))
        # On a row that the model gets wrong, either answer is a mistake.
        counts = is_other | (logits.argmax(1) == targets) | ~logits.any(1)
        features = np.column_stack([np.ones(len(standard)), standard])
        weights = _fitted_to_others(features[counts], is_other[counts], share, weights)
    slopes = weights[1:] / spread
    leeway = 0.0 if has_label else float(doubted - rejected)
    return Boundary(
        float(weights[0] - slopes @ centre), float(slopes[0]), usual_lead, float(slopes[1]), leeway, has_label
    )
