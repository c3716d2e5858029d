"""From two sides to a fit."""

import torch

from stwarp._adapters.arguments import Device
from stwarp._adapters.devices import run_on
from stwarp._adapters.features import Features, prepare
from stwarp._adapters.sides import Side
from stwarp._registration.options import Options, Progress
from stwarp._registration.pair import align_pair
from stwarp._values.transform import Transform


def fit_pair(sides: tuple[Side, Side], features: Features, options: Options, device: Device) -> Transform:
    def work(on: torch.device, progress: Progress) -> Transform:
        prepared = prepare(sides, features, on)
        moving, fixed = prepared.sections
        return align_pair(moving, fixed, prepared.noted_in(options, progress))

    return run_on(device, "Aligning", work)
