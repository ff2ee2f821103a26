"""The command line that the to_FORMAT.py scripts share."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from engines import Case


def convert_each(convert: Callable[[Case, Path], None], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, metavar="CASE_DIR OUT")
    paths = parser.parse_args().paths
    for folder, target in zip(paths[::2], paths[1::2], strict=True):
        try:
            convert(Case(folder), target)
        except Exception as error:  # the race then shows that the peer does not run this case
            print(f"{folder}: {error}", file=sys.stderr)
