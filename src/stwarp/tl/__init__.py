"""Tools that fit a section and write the result into its AnnData."""

from stwarp.tl._align import align

__all__ = ["align"]
