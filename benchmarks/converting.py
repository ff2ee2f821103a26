"""The command line that the peers' converters share."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from engines import Case


def convert_each(convert: Callable[[Case, Path, str], None], description: str | None, modes: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, metavar="CASE_DIR OUT")
    parser.add_argument("--mode", choices=modes, default=modes[0], help="default %(default)s")
    options = parser.parse_args()
    for folder, target in zip(options.paths[::2], options.paths[1::2], strict=True):
        try:
            convert(Case(folder), target, options.mode)
        except Exception as error:  # the race then shows that the peer does not run this case
            print(f"{folder}: {error}", file=sys.stderr)
