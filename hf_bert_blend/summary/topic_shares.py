"""A new topic's share of a file, and of each of its groups."""

import numpy as np

from ..base.records import Json
from ..stats.changes import Contrasts, difference_weights, directions
from ..stats.new_topics import EDGE_SHARE, STRAY_SHARE
from .groups import Groups
from .shares import FEWEST_IN_GROUP


def _share(is_member: np.ndarray) -> Json:
    share = float(is_member.mean())
    return {"share": share, "interval": [share * (1 - STRAY_SHARE), min(share * (1 + EDGE_SHARE), 1.0)]}


def topic_shares(members: np.ndarray, rows: int, groupings: list[Groups]) -> Json:
    """Describe a topic's `share` and `interval` among so many `rows`, and in `splits` where its `members` are."""
    is_member = np.zeros(rows, bool)
    is_member[members] = True
    contrasts = Contrasts(is_member[:, None] * 1.0, None, True)
    splits = []
    for groups in groupings:
        parts = {}
        for index, name in enumerate(groups.names):
            among = groups.of_row == index
            is_higher = min(among.sum(), (~among).sum()) >= FEWEST_IN_GROUP and (
                directions(contrasts.test(difference_weights(among, ~among), len(groups.names)))[0] > 0
            )
            parts[name] = _share(is_member[among]) | {"size": int(is_member[among].sum()), "higher": bool(is_higher)}
        splits.append({"column": groups.column, "groups": parts})
    return _share(is_member) | {"splits": splits}
