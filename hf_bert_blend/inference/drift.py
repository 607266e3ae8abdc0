"""Whether a stream of predictions still looks like the rows that the model learnt from."""

import heapq
from collections import Counter
from contextvars import copy_context
from statistics import NormalDist

from ..base.records import Prediction
from ..base.texts import Text, shown
from .predictor import Predictor, listener
from .tables import Answer
from .topic_search import RowSample

_FEWEST_ROWS = 30
_EXAMPLES = 3
_MOST_LABELS = 3
_MOST_TOPICS = 3
_FEWEST_READ_AGAIN = 300
_RISK = 0.001
# With many rows, any difference is more than chance. These are worth a line.
_LEAST_NOVEL_RATIO = 3
_LEAST_LABEL_RATIO = 1.5
_LEAST_LABEL_MOVE = 0.05


def _is_beyond_chance(count: float, rows: int, usual: float, usual_rows: int, tests: int) -> bool:
    pooled = (count + usual) / (rows + usual_rows)
    spread = (pooled * (1 - pooled) * (1 / rows + 1 / usual_rows)) ** 0.5
    return abs(count / rows - usual / usual_rows) - 0.5 / rows > -NormalDist().inv_cdf(_RISK / tests) * spread


class Drift:
    """Predict through `watching`, which lets it see the embeddings, and `add` each prediction."""

    def __init__(self, predictor: Predictor) -> None:
        self.sample = RowSample(predictor)
        results = predictor.results()
        self.usual_novel = predictor.config.get("novel_share") or 0
        self.trained = results.get("rows", {}).get("train", 0)
        # A model gives some labels more often than they are true, so its answers are held against its own.
        self.usual, self.usual_rows = results.get("predicted_counts", {}), results.get("rows", {}).get("test", 0)
        if not (self.usual or results.get("from_names") or results.get("rows", {}).get("chosen")):
            self.usual, self.usual_rows = results.get("label_counts", {}), self.trained
        self.usual = self.usual if self.usual_rows and set(self.usual) <= set(predictor.labels) else {}
        self.rows = 0
        self.novel = 0
        self.counts = Counter[str]()
        self.most_novel: list[tuple[float, str]] = []
        self.examples: dict[str, str] = {}

    def watching(self, answer: Answer) -> Answer:
        context = copy_context()
        context.run(listener.set, self.sample.add)
        return lambda texts: context.run(answer, texts)

    def add(self, text: Text, found: Prediction) -> None:
        if found["label"] is None:
            return
        self.rows += 1
        if found["novel"]:
            self.novel += 1
            novelty = found["novelty"] or 0
            is_among_most = len(self.most_novel) < _EXAMPLES or novelty >= self.most_novel[-1][0]
            if is_among_most and (example := shown(text, 80)) not in (earlier for _, earlier in self.most_novel):
                self.most_novel = heapq.nlargest(_EXAMPLES, [*self.most_novel, (novelty, example)])
        for label in found.get("labels", (found["label"],)):
            self.counts[label] += 1
            if label not in self.examples:
                self.examples[label] = shown(text, 80)

    def lines(self) -> list[str]:
        """None if nothing has moved."""
        return [*(self._topics() or self._novelty()), *self._labels()] if self.rows >= _FEWEST_ROWS else []

    def _topics(self) -> list[str]:
        if not self.sample.rows:
            return []
        # An earlier release's training rows must be read again, which should not double the wait.
        earlier = RowSample.kept(self.sample.predictor, max(len(self.sample.rows) // 2, _FEWEST_READ_AGAIN))
        lines = []
        for found in self.sample.new_topics(earlier)[:_MOST_TOPICS]:
            words = f" ({', '.join(found.keywords)})" if found.keywords else ""
            lines.append(f"Drift: about {max(found.share, 0.01):.0%} of these rows are a new topic{words}, such as:")
            lines += [f"  {shown(text, 80)}" for text in found.examples[:_EXAMPLES]]
        return [*lines, "The summarise command lists such rows, ready to label."] if lines else []

    def _novelty(self) -> list[str]:
        share = self.novel / self.rows
        trained = max(self.trained, 200)
        is_high = self.usual_novel and share >= _LEAST_NOVEL_RATIO * self.usual_novel
        if not (is_high and _is_beyond_chance(self.novel, self.rows, self.usual_novel * trained, trained, 1)):
            return []
        return [
            f"Drift: {share:.0%} of these rows are novel, where {self.usual_novel:.0%} is usual. There may be a new "
            "topic, and the review command picks rows to label. The most novel:",
            *(f"  {text}" for _, text in self.most_novel),
        ]

    def _labels(self) -> list[str]:
        moved = []
        for label, usual in self.usual.items():
            now = self.counts[label] / self.rows
            then = usual / self.usual_rows
            is_large = abs(now - then) >= _LEAST_LABEL_MOVE and max(now, then) >= _LEAST_LABEL_RATIO * min(now, then)
            if is_large and _is_beyond_chance(
                self.counts[label], self.rows, usual, self.usual_rows, 2 * len(self.usual)
            ):
                example = f", such as: {self.examples[label]}" if now > then else ""
                moved.append((now < then, -abs(now - then), f"  {label}: {now:.0%} now, usually {then:.0%}{example}"))
        lines = [line for *_, line in sorted(moved)[:_MOST_LABELS]]
        return ["Drift: the mix of labels has moved.", *lines] if lines else []
