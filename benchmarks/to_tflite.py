"""Convert frozen graphs for LiteRT, in float32: to_tflite.py CASE_DIR OUT.tflite [CASE_DIR OUT.tflite ...]"""

import argparse
import sys
from pathlib import Path

import tensorflow as tf
from engines import Case


def convert(case: Case, target: Path) -> None:
    """The file has the shapes of the case's inputs, and keeps the order of its inputs and outputs."""
    shapes = {name.removesuffix(":0"): array.shape for name, array in case.feeds.items()}
    outputs = [name.removesuffix(":0") for name in case.outputs]
    converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(case.model), list(shapes), outputs, shapes)
    target.write_bytes(converter.convert())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, metavar="CASE_DIR OUT.tflite")
    paths = parser.parse_args().paths
    for folder, target in zip(paths[::2], paths[1::2], strict=True):
        try:
            convert(Case(folder), target)
        except Exception as error:  # the race then shows that LiteRT does not run this case
            print(f"{folder}: {error}", file=sys.stderr)
