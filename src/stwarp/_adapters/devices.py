"""Where a fit runs, and the state of torch while it does."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from tqdm.auto import tqdm

from stwarp._adapters.allocator import reusing_memory
from stwarp._adapters.arguments import Device, require_choice
from stwarp._registration.options import Progress

type Work[T] = Callable[[torch.device, Progress], T]

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"

_log = logging.getLogger("stwarp")


def _chosen(device: Device) -> torch.device:
    require_choice("device", str(device).partition(":")[0], ("auto", "cpu", "cuda"))
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(device)
    if device.type != "cuda":
        return device
    index, count = device.index, torch.cuda.device_count()
    if not torch.cuda.is_available() or (index or 0) >= count:
        raise ValueError(f"`device={str(device)!r}` was asked for, but torch finds no such CUDA device.")
    # Tensors report their card's number, and what is kept for a device is found by it.
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


@contextmanager
def _full_precision() -> Iterator[None]:
    """Notebooks that train models often allow TensorFloat-32, whose ten bits are too few for a Hessian."""
    backends = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
    with ExitStack() as undo:
        if any(backend.fp32_precision not in ("none", "ieee") for backend in backends):
            for backend in backends:
                undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            with suppress(RuntimeError):  # torch will not answer once a backend's precision has been set on its own
                undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        yield


def _run[T](title: str, device: torch.device, work: Work[T]) -> T:
    """The bar shows only once the work has taken a second."""
    with (
        tqdm(total=1.0, desc=title, bar_format=_BAR, delay=1.0, leave=False, miniters=0) as bar,
        torch.inference_mode(),
        torch.autocast(device.type, enabled=False),
        _full_precision(),
        reusing_memory(),
    ):
        return work(device, lambda done: bar.update(max(min(done, 1.0) - bar.n, 0.0)) and None)


def run_on[T](device: Device, title: str, work: Work[T]) -> T:
    """With "auto", work that does not fit into the card's free memory is done again on the CPU."""
    try:
        return _run(title, _chosen(device), work)
    except torch.cuda.OutOfMemoryError:
        if device != "auto":
            raise
    # Only now has the error let go of the tensors in its traceback.
    torch.cuda.empty_cache()
    _log.warning("The GPU has too little free memory for this fit, so the CPU takes over.")
    return _run(title, torch.device("cpu"), work)
