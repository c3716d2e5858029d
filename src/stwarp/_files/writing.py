import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

PathName = str | PathLike[str]


@contextmanager
def whole_or_nothing(path: PathName) -> Iterator[Path]:
    """Yield a path to write a file or a folder to. It takes the place of `path` only if the block finishes."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist.")
    folder = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        draft = folder / path.name
        yield draft
        if draft.is_dir() and path.exists():
            path.rename(folder / f"{path.name}.old")
        draft.replace(path)
    finally:
        shutil.rmtree(folder)
