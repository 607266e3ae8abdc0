"""Where torch runs. A job chooses once, and all the code that it calls obeys. Choosing the CPU imports no torch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import BertBlendError

if TYPE_CHECKING:
    import torch

_named: ContextVar[str | None] = ContextVar("device", default=None)
# Only CUDA's allocator has an exception of its own. MPS, cuBLAS, cuDNN and the CPU's raise a RuntimeError.
_ALLOCATION_FAILED = re.compile("out of memory|_ALLOC_FAILED|DefaultCPUAllocator|Invalid buffer size")


class OutOfMemory(BertBlendError, MemoryError):
    """The memory of the machine, or of its GPU, ran out."""


def _accelerator() -> "torch.device | None":
    import torch

    return torch.accelerator.current_accelerator(check_available=True)


def _checked_device(device: object) -> str:
    """Return the name of a device that this machine has. A number is a GPU's, as in torch."""
    name = f"cuda:{device}" if isinstance(device, int) else str(device)
    present = ["cpu"]
    if name != "cpu" and (accelerator := _accelerator()):
        import torch

        present.append(accelerator.type)
        present += [f"{accelerator.type}:{index}" for index in range(torch.accelerator.device_count())]
    if name not in present:
        raise BertBlendError(f"torch finds no device {name!r} here. Give --device one of: {', '.join(present)}.")
    return name


def named_device() -> str | None:
    """Return the device that the running job was asked to use, if anything."""
    return _named.get()


def current_device() -> "torch.device":
    """Return the running job's device or, where it names none, the fastest there is."""
    import torch

    return torch.device(named_device() or _accelerator() or "cpu")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError)
        and (type(error).__name__ == "OutOfMemoryError" or bool(_ALLOCATION_FAILED.search(str(error))))
    )


@contextmanager
def explained_memory_errors(fix: str = "Close other programs, or use a smaller model") -> Iterator[None]:
    """Turn any allocator's failure within the block into an `OutOfMemory` that suggests `fix`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, OutOfMemory) or not is_out_of_memory(error):
            raise
        if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
            raise OutOfMemory(f"This machine ran out of memory. {fix}.") from error
        raise OutOfMemory(f"The GPU ran out of memory. {fix}. `--device cpu` needs no GPU.") from error


@contextmanager
def on_device(device: object) -> Iterator[None]:
    """Make this the `current_device` within the block. None leaves the choice as it is."""
    token = _named.set(named_device() if device is None else _checked_device(device))
    try:
        with explained_memory_errors():
            yield
    finally:
        _named.reset(token)


def cpu_capabilities() -> dict[str, object]:
    """Return the processor's features, or none where torch is too old to say."""
    import torch

    return dict(torch.cpu.get_capabilities()) if hasattr(torch.cpu, "get_capabilities") else {}


def mixed_precision(use_cpu: bool) -> str | None:
    """Choose `bf16` or `fp16` where the hardware has it. Without the instructions, bf16 is slower than fp32."""
    import torch

    if not use_cpu and torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    on_cpu = use_cpu or not torch.accelerator.is_available()
    return "bf16" if on_cpu and cpu_capabilities().get("avx512_bf16") else None


def free_megabytes() -> float:
    """Return the machine's free memory, within any limit that a container sets."""
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # psutil does not see a cgroup's limit
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free / 1e6
