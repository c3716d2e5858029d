"""The `stwarp` command."""

import gc
import logging
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import ModuleType

from stwarp._errors import AlignmentError, message_of
from stwarp.cli._parser import build_parser

BAD_INPUT, REFUSED, INTERRUPTED = 1, 3, 130


@cache
def _load_commands() -> ModuleType:
    """Imported late, so that --help does not wait for torch."""
    # Commands are often run side by side, where threads that spin for torch's default time starve each other.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # What the libraries create lives until exit, and searching it for garbage takes a fifth of a short command's time.
    gc.disable()
    try:
        return import_module("stwarp.cli._commands")
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit code. argparse itself exits with 2."""
    given = build_parser().parse_args(arguments)
    logging.basicConfig(format="%(message)s")
    try:
        return _load_commands().run(given)
    except KeyboardInterrupt:
        print("stwarp: interrupted.", file=sys.stderr)
        return INTERRUPTED
    except (AlignmentError, ValueError, KeyError, TypeError, OSError, ImportError) as error:
        print(f"stwarp: {message_of(error)}", file=sys.stderr)
        return REFUSED if isinstance(error, AlignmentError) else BAD_INPUT
