"""Growing and shrinking 2D masks by a disc, in time that does not depend on its radius."""

import torch
from torch import Tensor


def disc_sum(image: Tensor, radius: float) -> Tensor:
    """Sum over the pixels within `radius` pixels of each pixel."""
    shape = [-(-(n + int(radius)) // 32) * 32 for n in image.shape]
    rows, columns = (torch.fft.fftfreq(n, 1 / n, device=image.device, dtype=torch.float32) for n in shape)
    disc = (rows[:, None] ** 2 + columns**2 <= radius**2).float()
    total = torch.fft.irfft2(torch.fft.rfft2(image.float(), shape) * torch.fft.rfft2(disc), shape)
    return total[: image.shape[0], : image.shape[1]]


def grow(mask: Tensor, radius: float) -> Tensor:
    return disc_sum(mask, radius) > 0.5


def shrink(mask: Tensor, radius: float) -> Tensor:
    """The image's border does not eat into the mask."""
    return ~grow(~mask, radius)
