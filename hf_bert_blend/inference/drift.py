"""Whether a stream of predictions still looks like the rows that the model learnt from."""

import heapq
from collections import Counter
from collections.abc import Callable

from ..base.records import Prediction
from ..base.texts import Text, shown
from ..stats.dataset_shift import FEWEST_TEXTS, is_beyond_chance
from ..stats.out_of_distribution import NOVEL_SHARE
from .predictor import Predictor
from .topic_search import RowSample

_LISTED = 3  # examples, labels or topics
_FEWEST_READ_AGAIN = 300
_RISK = 0.001
# With many rows, any difference is more than chance. These are worth a line.
_LEAST_LABEL_RATIO = 1.5
_LEAST_LABEL_MOVE = 0.05


class Drift:
    """Watches the predictions that are made through `answer`, and holds back those that the target does not cover.

    `predict` answers each text by itself, and takes an `observer`.
    """

    def __init__(self, predictor: Predictor, predict: Callable[..., list[Prediction]]) -> None:
        self.predictor = predictor
        self.predict = predict
        self.results = predictor.results()
        self.sample = RowSample(predictor)
        self.traffic = predictor.traffic()
        self.rows = 0
        self.novel = 0
        self.most_novel: list[tuple[float, str]] = []
        self.counts = Counter[str]()
        self.examples: dict[str, Text] = {}

    def answer(self, texts: list[Text]) -> list[Prediction]:
        # The embeddings of different exits cannot be compared.
        can_sample = self.predictor.has_novelty and not self.predictor.exits
        predictions = self.predict(texts, observer=self.sample.add if can_sample else None)
        self.traffic.settle(texts, predictions)
        novel = {text: novelty for novelty, text in self.most_novel}
        for text, prediction in zip(texts, predictions, strict=True):
            if prediction["label"] is None:
                continue
            self.rows += 1
            if prediction["novel"]:
                self.novel += 1
                novel[shown(text, 80)] = prediction["novelty"] or 0
            for label in prediction.get("labels", (prediction["label"],)):
                self.counts[label] += 1
                self.examples.setdefault(label, text)
        self.most_novel = heapq.nlargest(_LISTED, ((novelty, text) for text, novelty in novel.items()))
        return predictions

    def lines(self) -> list[str]:
        """Say what has moved, if anything has."""
        return [*(self._topics() or self._novelty()), *self._labels()] if self.rows >= FEWEST_TEXTS else []

    def _topics(self) -> list[str]:
        if not self.sample.rows:
            return []
        # An earlier release's training rows must be read again, which should not double the wait.
        earlier = RowSample.kept(self.predictor, max(len(self.sample.rows) // 2, _FEWEST_READ_AGAIN))
        lines = []
        for topic in self.sample.new_topics(earlier)[:_LISTED]:
            words = f" ({', '.join(topic.keywords)})" if topic.keywords else ""
            lines.append(f"Drift: about {max(topic.share, 0.01):.0%} of these rows are a new topic{words}, such as:")
            lines += [f"  {shown(text, 80)}" for text in topic.examples[:_LISTED]]
        return [*lines, "The summarise command lists such rows, ready to label."] if lines else []

    def _novelty(self) -> list[str]:
        if not (self.traffic.unlike_share and self.novel):
            return []
        return [
            f"Drift: {self.novel / self.rows:.0%} of these rows are novel, where {NOVEL_SHARE:.0%} is usual. There may "
            "be a new topic, and the review command picks rows to label. The most novel:",
            *(f"  {text}" for _, text in self.most_novel),
        ]

    def _labels(self) -> list[str]:
        # A model gives some labels more often than they are true, so its answers are held against its own.
        rows = self.results.get("rows", {})
        usual_counts, usual_rows = self.results.get("predicted_counts", {}), rows.get("test", 0)
        # An unscored model and an early folder have none. Their training rows stand in, if those were a fair sample.
        if not (usual_counts or self.results.get("from_names") or rows.get("chosen")):
            usual_counts, usual_rows = self.results.get("label_counts", {}), rows.get("train", 0)
        if not (usual_rows and set(usual_counts) <= set(self.predictor.labels)):
            return []
        moved = []
        for label, usual in usual_counts.items():
            now = self.counts[label] / self.rows
            then = usual / usual_rows
            is_large = abs(now - then) >= _LEAST_LABEL_MOVE and max(now, then) >= _LEAST_LABEL_RATIO * min(now, then)
            if is_large and is_beyond_chance(
                self.counts[label], self.rows, usual, usual_rows, _RISK / 2 / len(usual_counts)
            ):
                example = f", such as: {shown(self.examples[label], 80)}" if now > then else ""
                moved.append((now < then, -abs(now - then), f"  {label}: {now:.0%} now, usually {then:.0%}{example}"))
        lines = [line for *_, line in sorted(moved)[:_LISTED]]
        return (
            ["Drift: the mix of labels differs from that of the rows that scored the model.", *lines] if lines else []
        )
