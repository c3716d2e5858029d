from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Trace:
    """What a fit saw on its way, kept for plots.

    `classes` (3, y, x), from 0 to 255, is the probability of match, background and artifact, and `to_pixels` the
    matrix from positions to its (column, row). Those are the source's positions if `on_source`, or else the target's.
    `history` has a row for each step: pixels across the section, pixels moved, and the share of detail unexplained.
    """

    classes: np.ndarray
    to_pixels: np.ndarray
    history: np.ndarray
    on_source: bool = True

    @property
    def inverse(self) -> Trace:
        return replace(self, on_source=not self.on_source)
