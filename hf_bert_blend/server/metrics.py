"""What `/metrics` tells Prometheus."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ..base.records import Prediction

_PREFIX = "bert_blend_"


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(f"{_PREFIX}requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram(f"{_PREFIX}request_seconds", "Time to answer.", ["route"], registry=registry)
        self.waiting = Gauge(f"{_PREFIX}waiting_texts", "Texts in the queue.", registry=registry)
        self.unlike = Gauge(
            f"{_PREFIX}unlike_share", "The least share of recent texts that are unlike the usual.", registry=registry
        )
        self.batches = Histogram(
            f"{_PREFIX}batch_texts", "Texts in a batch.", buckets=[2**power for power in range(9)], registry=registry
        )
        self._rows = Counter(f"{_PREFIX}rows", "Texts that were given a decision.", registry=registry)
        self._routed = Counter(f"{_PREFIX}routed_rows", "Rows whose decision was auto.", registry=registry)
        self._novel = Counter(f"{_PREFIX}novel_rows", "Rows unlike any training row.", registry=registry)
        for name, part in (("routed", self._routed), ("novel", self._novel)):
            share = Gauge(f"{_PREFIX}{name}_share", f"The share of {name} rows since the start.", registry=registry)
            share.set_function(lambda part=part: _total(part) / max(_total(self._rows), 1))  # type: ignore[misc]

    def count(self, predictions: Sequence[Prediction]) -> None:
        self._rows.inc(sum(prediction["label"] is not None for prediction in predictions))
        self._routed.inc(sum(prediction["decision"] == "auto" for prediction in predictions))
        self._novel.inc(sum(prediction["novel"] for prediction in predictions))


def _total(counter: Counter) -> float:
    return next(iter(counter.collect())).samples[0].value
