"""The member of the ensemble that reads the labels' names: its evidence is each text's likeness to each name."""

import re

import torch
from torch import Tensor
from torch.nn import functional as F

from ..io.rows import LabelledRows
from ..training.linear_models import Linear
from ..training.objectives import Objective
from ..training.stacking import Member, WeightPrior

_WEIGHT = WeightPrior(mean=0, deviation=2)  # so names that mean nothing are ignored


def as_words(name: str) -> str:
    """Spell a label's name as an encoder should read it. It is empty where the name is only a code."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\s]+", " ", name).strip()
    return words if re.search(r"[^\W\d]{2}|[\u3400-\u9fff]", words) else ""


def names_as_texts(rows: LabelledRows) -> list[str]:
    """Spell all the labels' names. There are none where half of them are only codes, or the texts are pairs."""
    words = list(map(as_words, rows.label_names))
    differ = len({re.sub(r"\d", "", name) for name in filter(None, words)}) > 1
    if differ and 2 * sum(map(bool, words)) > len(words) and isinstance(rows.text(0), str):
        return [own or name for own, name in zip(words, rows.label_names, strict=True)]
    return []


def names_member(embeddings: Tensor, names: Tensor, objective: Objective) -> Member:
    """Compare the rows' [rows, hidden] of last token means with those in the names' [labels, layers, 2, hidden].

    No label is read, so no row needs holding out. A member that reads labels must use `linear_member`.
    """
    embeddings = embeddings.float()
    width = names[0].numel()
    names = names[:, -1, 1].float()
    # All names differ from texts in the same way, which their own mean takes off.
    directions = F.normalize(names - names.mean(0)).T
    likeness = Linear(directions, -embeddings.mean(0) @ directions)
    # A member reads all the flattened layers, of which the last token mean is the end.
    weight = torch.cat([torch.zeros(width - len(directions), len(names)), directions])
    return Member(likeness(embeddings), likeness._replace(weight=weight), _WEIGHT).standardised(objective)
