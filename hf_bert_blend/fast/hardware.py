import torch


def cpu_capabilities() -> dict[str, object]:
    """Empty where torch is too old to say."""
    return dict(torch.cpu.get_capabilities()) if hasattr(torch.cpu, "get_capabilities") else {}
