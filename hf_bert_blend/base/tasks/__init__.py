"""The three tasks. Whatever differs between them, and needs no torch, is in their classes."""

from .base import Answers, Label, Task
from .multi_label import MultiLabel
from .regression import Regression
from .single_label import SingleLabel

TASKS: dict[str, Task] = {task.name: task for task in (SingleLabel(), MultiLabel(), Regression())}


def task_of(name: str | None) -> Task:
    """By our name or by transformers' `problem_type`."""
    for task in TASKS.values():
        if (name or SingleLabel.name) in (task.name, task.problem_type):
            return task
    raise ValueError(f"The task must be one of {', '.join(TASKS)}, not {name!r}.")


__all__ = ["TASKS", "Answers", "Label", "MultiLabel", "Regression", "SingleLabel", "Task", "task_of"]
