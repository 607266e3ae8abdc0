"""A bounded queue, and a thread for each core. What arrives while they are busy makes their next batches."""

import logging
import threading
from asyncio import wrap_future
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastapi import HTTPException

from ..base.records import Prediction
from ..base.texts import Text
from ..inference.inputs import characters
from ..inference.predictor import Predictor
from ..inference.traffic import RecentTraffic
from .cores import Cores
from .limits import LIMITS
from .metrics import Metrics


class Question(NamedTuple):
    """Requests that ask the same can share a batch."""

    top_k: int | None = None
    explain: bool = False
    wants_logits: bool = False  # in place of predictions
    is_file: bool = False  # whose texts are judged as a whole, apart from the other traffic


@dataclass(eq=False)
class _Job:
    question: Question
    texts: Sequence[Text]
    length: int  # of its longest text
    weight: int  # in plain texts, so that the queue's bound is one on work
    answers: "Future[Any]" = field(default_factory=Future)  # a prediction or a row of logits for each text


class Batcher:
    def __init__(self, predictor: Predictor, most_waiting: int, metrics: Metrics) -> None:
        self.predictor = predictor
        self.most_waiting = most_waiting
        self.metrics = metrics
        self.traffic = RecentTraffic(predictor.routing, predictor.evidence)
        metrics.unlike.set_function(lambda: self.traffic.unlike_share)
        self._cores = Cores(predictor)
        self._threads = ThreadPoolExecutor(self._cores.count)
        self._lock = threading.Lock()
        self._jobs: list[_Job] = []
        self._waiting = 0
        self._busy = 0
        metrics.waiting.set_function(lambda: self._waiting)

    async def answer(self, question: Question, texts: Sequence[Text], *, may_refuse: bool = True) -> Any:
        weight = max(len(texts), 1) * (LIMITS.texts // LIMITS.explained_texts if question.explain else 1)
        job = _Job(question, texts, max(map(characters, texts), default=0), weight)
        with self._lock:
            if may_refuse and self._jobs and self._waiting + weight > self.most_waiting:
                raise HTTPException(429, "The queue is full. Try again shortly.", {"Retry-After": "1"})
            self._jobs.append(job)
            self._waiting += weight
        self._threads.submit(self._work)
        return await wrap_future(job.answers)

    def _take_batch(self) -> list[_Job]:
        """Take a thread's share of the queue: the oldest job, so that none starves, and those nearest in length."""
        oldest = self._jobs[0]
        room = min(self._waiting / self._cores.count, LIMITS.texts)
        alike = (job for job in self._jobs if job.question == oldest.question)
        batch: list[_Job] = []
        for job in sorted(alike, key=lambda job: abs(job.length - oldest.length)):
            if batch and job.weight > room:
                break
            batch.append(job)
            self._jobs.remove(job)
            room -= job.weight
            self._waiting -= job.weight
        return batch

    def _work(self) -> None:
        with self._lock:
            if not self._jobs:  # an earlier batch took this call's job along
                return
            batch = self._take_batch()
            is_alone = not (self._busy or self._jobs)
            self._busy += 1
        if wanted := [job for job in batch if job.answers.set_running_or_notify_cancel()]:
            self._answer_batch(self._cores.predictor(is_alone), wanted)
        with self._lock:
            self._busy -= 1

    def _watch(self, texts: list[Text], predictions: Sequence[Prediction]) -> None:
        """Hold back what the target no longer covers, and log when that begins and ends."""
        was_usual = self.traffic.threshold is None
        self.traffic.settle(texts, predictions)
        self.metrics.count(predictions)
        if was_usual and self.traffic.threshold is not None:
            logging.getLogger(__name__).warning("The recent texts have changed. %s", self.traffic.sentence())
        elif not was_usual and self.traffic.threshold is None:
            logging.getLogger(__name__).warning("The recent texts are usual again, and are routed as before.")

    def _answer_batch(self, predictor: Predictor, batch: list[_Job]) -> None:
        question = batch[0].question
        texts = [text for job in batch for text in job.texts]
        answers: Sequence[Any]
        try:
            if question.wants_logits:
                answers = list(predictor.logits(texts))
            else:
                answers = predictor(texts, top_k=question.top_k, explain=question.explain, as_a_whole=False)
                if not question.is_file:
                    self._watch(texts, answers)
        except Exception as error:
            if len(batch) == 1:
                batch[0].answers.set_exception(error)
            else:
                for job in batch:  # so that only the request at fault fails
                    self._answer_batch(predictor, [job])
            return
        self.metrics.batches.observe(len(texts))
        start = 0
        for job in batch:
            job.answers.set_result(answers[start : (start := start + len(job.texts))])
