"""The `stwarp` command."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from stwarp._errors import AlignmentError, message_of
from stwarp.cli._parser import build_parser

BAD_INPUT, REFUSED, INTERRUPTED = 1, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit code. argparse itself exits with 2."""
    given = build_parser().parse_args(arguments)
    logging.basicConfig(format="%(message)s")
    try:
        # Imported only now, so that --help does not wait for torch.
        return import_module("stwarp.cli._commands").run(given)
    except KeyboardInterrupt:
        print("stwarp: interrupted.", file=sys.stderr)
        return INTERRUPTED
    except (AlignmentError, ValueError, KeyError, TypeError, OSError, ImportError) as error:
        print(f"stwarp: {message_of(error)}", file=sys.stderr)
        return REFUSED if isinstance(error, AlignmentError) else BAD_INPUT
