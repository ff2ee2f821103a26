"""Convert frozen graphs for LiteRT, in float32: to_tflite.py CASE_DIR OUT.tflite [CASE_DIR OUT.tflite ...]"""

from pathlib import Path

import tensorflow as tf
from converting import convert_each
from engines import Case


def convert(case: Case, target: Path) -> None:
    """The file has the shapes of the case's inputs, and keeps the order of its inputs and outputs."""
    shapes = {name.removesuffix(":0"): array.shape for name, array in case.feeds.items()}
    outputs = [name.removesuffix(":0") for name in case.outputs]
    converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(case.model), list(shapes), outputs, shapes)
    target.write_bytes(converter.convert())


if __name__ == "__main__":
    convert_each(convert, __doc__)
