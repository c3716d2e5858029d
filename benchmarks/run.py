"""Time every public function and command on generated tissue: `python benchmarks/run.py [GROUP ...]`.

Needs Linux, the `bench` extra, and ANTs' programs on PATH (conda-forge's `ants`). Prints the rows of a Markdown table:
work, seconds, and GB beyond the input.
"""

import contextlib
import os
import sys
import tempfile

os.environ.update(TQDM_DISABLE="1", MPLBACKEND="Agg")

from fitting import fits, pairs, stacks
from interfaces import cohorts, commands, files, spatial_data
from results import after_the_fit, carrying

GROUPS = (pairs, fits, stacks, carrying, after_the_fit, spatial_data, files, cohorts, commands)

if __name__ == "__main__":
    groups = {group.__name__: group for group in GROUPS}
    for name in sys.argv[1:] or groups:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            groups[name]()
