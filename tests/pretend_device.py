"""A second device for machines with no card: CPU tensors that are marked, and must not meet unmarked ones."""

import torch
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cpu", 1)


def _tensors(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _is_marked(tensor):
    return getattr(tensor, "on_pretend_device", False)


class PretendDevice(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        inputs = list(_tensors([args, list(kwargs.values())]))
        marked = any(map(_is_marked, inputs))
        if name == "__get__" and function.__self__ is torch.Tensor.device:
            return DEVICE if marked else function(*args)
        if marked and name in ("numpy", "__array__"):
            raise RuntimeError("A tensor on the device was handed to NumPy.")
        if name in ("__getitem__", "__setitem__"):
            inputs = [args[0], *filter(_is_marked, _tensors(args[1])), *_tensors(args[2:])]  # indices may be on the CPU
        if marked and name != "to" and any(tensor.ndim and not _is_marked(tensor) for tensor in inputs):
            raise RuntimeError(f"{name} was given tensors on two devices.")
        asked = kwargs.get("device") or next((arg for arg in args if isinstance(arg, torch.device)), None)
        goes_there = asked == DEVICE if asked else marked and name != "cpu"
        result = function(*args, **kwargs)
        if name in ("cpu", "to"):
            result = result.clone()
        for tensor in _tensors(result):
            tensor.on_pretend_device = goes_there
        return result
