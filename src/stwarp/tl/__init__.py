"""Tools that fit sections and write the results into their AnnData."""

from stwarp.tl._align import align
from stwarp.tl._align_atlas import align_atlas
from stwarp.tl._align_stack import align_stack
from stwarp.tl._roll_up import roll_up

__all__ = ["align", "align_atlas", "align_stack", "roll_up"]
