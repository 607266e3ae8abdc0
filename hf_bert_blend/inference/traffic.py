"""A threshold holds only for texts like the rows that it was measured on. For others, less is routed, or nothing."""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice

import numpy as np

from ..base.records import Evidence, NoveltyProfile, Prediction, Routing
from ..base.texts import Text
from ..stats.dataset_shift import novelty_profile, unlike_share
from ..stats.out_of_distribution import NOVEL_SHARE
from ..stats.selective_prediction import routing_for

RECENT_TEXTS = 300
_REMEMBERED_TEXTS = 50_000
# Formats up to 7 did not count their rows' novelty, but its last mark was set by that share.
_BY_THE_MARK = NoveltyProfile(rows=300, marks=[1.0], beyond=[round(300 * NOVEL_SHARE)])


class Traffic:
    """The texts that have been answered, held against the rows behind a model's threshold.

    Attributes:
        unlike_share: The least share of the texts that are unlike those rows, or 0 if none is shown to be.
    """

    def __init__(self, routing: Routing | None, evidence: Callable[[], Evidence]) -> None:
        self._routing = routing
        self._usual = (routing and routing.get("novelty")) or _BY_THE_MARK
        self._profile = novelty_profile(np.zeros(0), self._usual["marks"])
        self._counted: set[int] = set()  # the hashes of the first texts
        self._evidence = evidence
        self._threshold_for = cache(self._stricter_threshold)
        self.unlike_share = 0.0

    def count(self, novelty: np.ndarray) -> None:
        """Take in the novelty of more texts, of which no two are the same."""
        more = novelty_profile(novelty, self._usual["marks"])
        self._profile["rows"] += more["rows"]
        self._profile["beyond"] = [sum(both) for both in zip(self._profile["beyond"], more["beyond"], strict=True)]
        self.unlike_share = unlike_share(self._profile, self._usual)

    def add(self, texts: Sequence[Text | None], predictions: Sequence[Prediction]) -> None:
        """Take in more texts. Copies of one text are no evidence of the others, so they count once."""
        distinct = dict(zip(map(hash, texts), [prediction["novelty"] for prediction in predictions], strict=True))
        novelty = np.array([value for key, value in distinct.items() if key not in self._counted], float)
        if len(self._counted) < _REMEMBERED_TEXTS:
            self._counted.update(distinct)
        self.count(novelty[~np.isnan(novelty)])

    def _stricter_threshold(self, share: float) -> float:
        assert self._routing and self._routing["threshold"] is not None
        stricter = routing_for(self._evidence() | {"unlike_share": share}, self._routing["target_precision"])
        return np.inf if stricter["threshold"] is None else max(stricter["threshold"], self._routing["threshold"])

    @property
    def threshold(self) -> float | None:
        """The confidence from which the target still holds, which may be infinite. None leaves the model's own."""
        routing = self._routing
        if not routing or self.unlike_share <= routing.get("unlike_share", 0):
            return None
        return np.inf if routing["threshold"] is None else self._threshold_for(self.unlike_share)

    def hold_back(self, predictions: Sequence[Prediction]) -> None:
        """Send to review, in place, the answers that the target no longer covers."""
        if (threshold := self.threshold) is None:
            return
        for prediction in predictions:
            if prediction["decision"] == "review" or prediction["confidence"] < threshold:
                prediction["decision"] = "review"
                if "label_decisions" in prediction:
                    prediction["label_decisions"] = dict.fromkeys(prediction["label_decisions"], "review")

    def settle(self, texts: Sequence[Text | None], predictions: Sequence[Prediction]) -> None:
        """Take in more texts, and hold back their answers by all that is now known."""
        self.add(texts, predictions)
        self.hold_back(predictions)

    def sentence(self) -> str:
        """Say how many of the texts are unlike, and what that does to routing."""
        start = f"At least {self.unlike_share:.0%} of these texts are unlike the rows that the model was measured on"
        threshold = self.threshold or (self._routing and self._routing["threshold"])
        if not threshold or threshold == np.inf:
            return f"{start}, so no answer can be promised, and every text goes to review."
        return f"{start}, so only answers with a confidence of {threshold:.3f} or more are auto."


class RecentTraffic(Traffic):
    """Only the latest different texts count, so a server recovers once its texts do. Threads can share one."""

    def __init__(self, routing: Routing | None, evidence: Callable[[], Evidence]) -> None:
        super().__init__(routing, evidence)
        self._recent: dict[int, float] = {}  # novelty by the hash of a text, so that no text is kept
        self._lock = threading.Lock()

    def settle(self, texts: Sequence[Text | None], predictions: Sequence[Prediction]) -> None:
        with self._lock:
            for text, prediction in zip(texts, predictions, strict=True):
                if prediction["novelty"] is not None:
                    self._recent.pop(hash(text), None)
                    self._recent[hash(text)] = prediction["novelty"]
            for key in list(islice(self._recent, max(len(self._recent) - RECENT_TEXTS, 0))):
                del self._recent[key]
            profile = novelty_profile(np.fromiter(self._recent.values(), float), self._usual["marks"])
            self.unlike_share = unlike_share(profile, self._usual)
            self.hold_back(predictions)
