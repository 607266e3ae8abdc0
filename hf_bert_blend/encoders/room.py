"""Whether there is memory for an encoder."""

from contextlib import suppress
from pathlib import Path

import psutil

# Memory, in multiples of the weights: loading holds two copies; training adds gradients, Adam and activations.
TO_LOAD, TO_TRAIN = 2.5, 4.5


def free_megabytes() -> float:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container may have less than its host
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free / 1e6
