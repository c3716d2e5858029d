"""Read results back from AnnData."""

from anndata import AnnData

from stwarp._adapters.stored import from_record
from stwarp._values.transform import Transform

__all__ = ["transform"]


def transform(adata: AnnData, key: str | None = None, *, library_id: str | None = None) -> Transform:
    """The transform that a `tl` function stored.

    Parameters
    ----------
    adata
        The object that was aligned, or any subset of it.
    key
        The `key_added` of that call. The default is "spatial_aligned", or the only fit that there is.
    library_id
        Which section, if several were fitted.
    """
    return from_record(adata, key, library_id)
