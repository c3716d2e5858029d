"""Align spatial transcriptomics sections to each other, to histology and to 3D atlases."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stwarp._errors import AlignmentError

if TYPE_CHECKING:
    from stwarp import datasets, get, metrics, pl, tl
    from stwarp._atlas.atlas import Atlas
    from stwarp._cohort import align_cohort
    from stwarp._picker.widget import Picker as Picker
    from stwarp._register import register
    from stwarp._register_atlas import register_atlas
    from stwarp._register_stack import register_stack
    from stwarp._report.page import report
    from stwarp._values.image import Image
    from stwarp._values.quality import Quality
    from stwarp._values.settings import Settings
    from stwarp._values.transform import Transform

__version__ = "0.1.0"
# Picker is left out, because it needs an extra.
__all__ = [
    "AlignmentError",
    "Atlas",
    "Image",
    "Quality",
    "Settings",
    "Transform",
    "align_cohort",
    "datasets",
    "get",
    "metrics",
    "pl",
    "register",
    "register_atlas",
    "register_stack",
    "report",
    "tl",
]

# Names are imported on first use, so that `import stwarp` does not wait for torch.
_HOMES = {
    "Atlas": "_atlas.atlas",
    "Image": "_values.image",
    "Picker": "_picker.widget",
    "Quality": "_values.quality",
    "Settings": "_values.settings",
    "Transform": "_values.transform",
    "align_cohort": "_cohort",
    "register": "_register",
    "register_atlas": "_register_atlas",
    "register_stack": "_register_stack",
    "report": "_report.page",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"stwarp.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"stwarp.{name}")
    raise AttributeError(f"module 'stwarp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "Picker", "__version__"]
