"""From sides to the fits of a stack."""

from collections.abc import Sequence

import numpy as np
import torch

from stwarp._adapters.arguments import Device
from stwarp._adapters.devices import run_on
from stwarp._adapters.features import Features, prepare, why_unusable
from stwarp._adapters.series import report
from stwarp._adapters.sides import Side
from stwarp._errors import UnusableSection
from stwarp._registration.options import Options, Progress
from stwarp._registration.stack import rebuild_stack
from stwarp._registration.verdict import refusal
from stwarp._values.transform import Transform


def fit_stack(
    sides: Sequence[Side], depths: np.ndarray, features: Features, options: Options, device: Device
) -> list[Transform]:
    if options.mirror:
        raise ValueError('In a stack, `mirror` is "auto" or False.')

    def work(on: torch.device, progress: Progress) -> list[Transform]:
        unusable = {index: reason for index, side in enumerate(sides) if (reason := why_unusable(side, on))}
        usable = [index for index in range(len(sides)) if index not in unusable]
        if not usable:
            raise UnusableSection(unusable[0])
        prepared = prepare([sides[index] for index in usable], features, on)
        rebuilt = iter(rebuild_stack(prepared.sections, depths[usable], prepared.noted_in(options, progress)))
        return [refusal(unusable[index], 2) if index in unusable else next(rebuilt) for index in range(len(sides))]

    transforms = run_on(device, "Rebuilding the stack", work)
    report(sides, transforms, is_stack=True)
    return transforms
