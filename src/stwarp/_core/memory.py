"""How much work to take on at once."""

import torch

_WITHIN_CACHE = 1 << 19
_ENOUGH_FOR_A_CARD = 1 << 25
_BYTES_PER_VALUE = 256  # each value of a batch stands for a few dozen floats of intermediate results


def _free_bytes(card: torch.device) -> int:
    """With those that torch holds in reserve, which the driver counts as taken."""
    return torch.cuda.mem_get_info(card)[0] + torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)


def values_at_once(device: torch.device) -> int:
    if device.type != "cuda":
        return _WITHIN_CACHE
    return min(_ENOUGH_FOR_A_CARD, _free_bytes(device) // _BYTES_PER_VALUE)
