"""Pictures of results. Each function takes `ax` and returns the Axes that it drew on."""

from stwarp.pl._alignment import alignment
from stwarp.pl._atlas import atlas

__all__ = ["alignment", "atlas"]
