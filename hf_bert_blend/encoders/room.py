"""Whether an encoder is at hand, and whether there is memory for it."""

from contextlib import suppress
from pathlib import Path

import psutil
from huggingface_hub import try_to_load_from_cache

# Memory, in multiples of the weights: loading holds two copies; training adds gradients, Adam and activations.
TO_LOAD, TO_TRAIN = 2.5, 4.5


def free_megabytes() -> float:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container may have less than its host
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free / 1e6


def needs_download(name: str) -> bool:
    files = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json")
    is_folder = Path(name).is_absolute()  # the settings spell every folder in full
    return not is_folder and not any(isinstance(try_to_load_from_cache(name, file), str) for file in files)
