"""Convert frozen graphs for LiteRT: to_tflite.py CASE_DIR OUT.tflite [CASE_DIR OUT.tflite ...]

The mode "dynamic" has int8 weights, and scales activations at run time. "int8" calibrates their scales.
"""

from pathlib import Path

import tensorflow as tf
from converting import convert_each
from engines import QUANTISED_MODES, Case


def convert(case: Case, target: Path, mode: str) -> None:
    """The file has the shapes of the case's inputs, and keeps the order of its inputs and outputs."""
    shapes = {name.removesuffix(":0"): array.shape for name, array in case.feeds.items()}
    outputs = [name.removesuffix(":0") for name in case.outputs]
    converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(case.model), list(shapes), outputs, shapes)
    converter.optimizations = [] if mode == "f32" else [tf.lite.Optimize.DEFAULT]
    if mode == "int8":
        converter.representative_dataset = lambda: (list(feeds.values()) for feeds in case.samples())
    target.write_bytes(converter.convert())


if __name__ == "__main__":
    convert_each(convert, __doc__, ["f32", *QUANTISED_MODES["litert"]])
