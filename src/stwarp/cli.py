"""The `stwarp` command."""

import argparse
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import stwarp


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="stwarp", description=stwarp.__doc__)
    parser.add_argument("--version", action="version", version=stwarp.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "align generated sections, print the errors, and write the results to a new folder here"
    commands.add_parser("demo", help=summary, description=summary)
    parser.parse_args(arguments)

    from stwarp import _demo

    folders = (Path("stwarp_demo" if number == 1 else f"stwarp_demo_{number}") for number in count(1))
    _demo.run(next(folder for folder in folders if not folder.exists()))
