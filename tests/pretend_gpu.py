"""GPUs for a machine that has none. The arithmetic is the CPU's, and each storage is marked with its GPU's number.

So a program fails here where it would on CUDA: when it mixes devices, or takes a GPU's tensor for a NumPy array.
`install` changes torch for the rest of the process.
"""

import threading
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
# CUDA allows these to take tensors from different devices.
_ACROSS_DEVICES = {"copy_", "set_", "__set__", "__deepcopy__", "view_as", "expand_as", "backward"}
_ACROSS_DEVICES.add("_has_compatible_shallow_copy_type")


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor) and not leaf.is_meta]


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "pretend_device", CPU)


def _marked(result, device):
    for tensor in _tensors(result) if device.type == "cuda" else ():
        tensor.untyped_storage().pretend_device = device
    return result


def _parsed(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def _read_property(getter, tensor):
    name, place = getattr(getter.__self__, "__name__", None), place_of(tensor)
    known = {"device": place, "is_cpu": False, "is_cuda": True} if place != CPU else {}
    return known[name] if name in known else _marked(getter(tensor), place)  # autograd does not mark a gradient


def _move(tensor, *arguments, copy=False, device=None, dtype=None, **_):
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            device, dtype = "meta" if argument.is_meta else place_of(argument), argument.dtype
        elif isinstance(argument, torch.dtype):
            dtype = argument
        elif argument is not None and not isinstance(argument, bool):
            device = argument
    if device is None:
        return _marked(tensor.to(dtype=dtype, copy=copy), place_of(tensor))
    target = _parsed(device)
    real = CPU if target.type == "cuda" else target
    return _marked(tensor.to(real, dtype, copy=copy or target != place_of(tensor)), target)


def _common_place(name, arguments, options):
    tensors = _tensors(arguments, options)
    if name in ("__getitem__", "__setitem__"):  # an index may stay on the CPU
        tensors = [arguments[0], *(index for index in _tensors(arguments[1]) if place_of(index) != CPU)]
    places = [place_of(tensor) for tensor in tensors if tensor.dim() or place_of(tensor) != CPU]  # and so may a scalar
    if len(set(places)) > 1 and name not in _ACROSS_DEVICES:
        raise RuntimeError(f"{name} expects its tensors on one device, and got {sorted(set(map(str, places)))}.")
    return places[0] if places else CPU


class _Marking(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return _read_property(function, arguments[0])
        if name == "device" and len(arguments) == 1:
            return _parsed(*arguments) if isinstance(arguments[0], int) else function(*arguments)
        if name in ("device", "_parse_to"):
            return function(*arguments, **options)
        if name in ("to", "cpu", "cuda"):
            return _move(*arguments, **options) if name == "to" else _move(arguments[0], name)
        if name in ("numpy", "__array__") and place_of(arguments[0]) != CPU:
            raise TypeError("A tensor on a GPU cannot be a NumPy array. Copy it to the CPU first.")
        if options.get("device") is None and _device.CURRENT_DEVICE and function in _device._device_constructors():
            options["device"] = _device.CURRENT_DEVICE  # as within `with torch.device(...)`
        if options.get("device") is not None:
            target = _parsed(options["device"])
            if target.type != "cuda":
                return function(*arguments, **options)
            made = function(*arguments, **options | {"device": CPU})
            return _move(made, target) if name in ("as_tensor", "asarray") else _marked(made, target)  # these may share
        place = _common_place(name, arguments, options)
        return _marked(function(*arguments, **options), place)


def install(count, has_bf16):
    # These decide some things for good as they are imported, which must be for the CPU that does the work.
    import torch._dynamo
    import transformers.trainer

    def nothing(*_, **__):
        pass

    cuda = dict.fromkeys(("set_device", "synchronize", "empty_cache", "manual_seed", "manual_seed_all"), nothing)
    cuda |= {"is_available": lambda: True, "device_count": lambda: count, "current_device": lambda: 0}
    cuda |= {"is_bf16_supported": lambda including_emulation=True: has_bf16 or including_emulation}
    cuda |= {"get_device_capability": lambda *_: (8, 0) if has_bf16 else (7, 5), "get_device_name": lambda *_: "GPU"}
    cuda |= {"is_current_stream_capturing": lambda: False}
    generators = {"get_rng_state": lambda *_: torch.get_rng_state(), "set_rng_state": nothing}
    accelerator = {name: cuda[name] for name in ("is_available", "device_count", "synchronize")}
    accelerator |= {"current_accelerator": lambda **_: torch.device("cuda"), "current_device_index": lambda: 0}
    health_checks = {name: nothing for name in vars(torch.optim.Optimizer) if name.endswith("capture_health_check")}
    autocast, run, start_loading = torch.autocast.__init__, threading.Thread.run, torch.utils.data.DataLoader.__iter__

    def autocast_on_cpu(self, device_type, *arguments, **options):
        autocast(self, "cpu", *arguments, **options)

    def run_marking(thread):  # a mode belongs to one thread
        with _Marking():
            run(thread)

    def load_unpinned(loader):
        loader.pin_memory = False
        return start_loading(loader)

    for owner, replacements in (
        (torch.cuda, cuda | generators),
        (torch.cuda.random, generators),
        (torch.accelerator, accelerator),
        (torch.optim.Optimizer, health_checks),
        (torch.autocast, {"__init__": autocast_on_cpu}),
        (threading.Thread, {"run": run_marking}),
        (torch.utils.data.DataLoader, {"__iter__": load_unpinned}),
    ):
        patch.multiple(owner, **replacements).start()
    for check in vars(transformers.utils.import_utils).values():
        getattr(check, "cache_clear", nothing)()
    _Marking().__enter__()
