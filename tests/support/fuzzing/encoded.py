"""Strings that the ops which decode or open something can get far with."""

import functools
import io
import re
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from graphkiln._formats import record_streams
from graphkiln._formats.schema import message_class
from graphkiln.dialects.tf.tensors import write_tensor
from graphkiln.runtime.files.checkpoints.writing import write_checkpoint

_IMAGE_FORMATS = {"Jpeg": "JPEG", "Bmp": "BMP", "Gif": "GIF", "WebP": "WEBP", "Png": "PNG", "Image": "PNG"}


OUTPUT = "out"


@functools.cache
def folder():
    """It has the files that these strings name, and goes with the process."""
    made = tempfile.TemporaryDirectory()
    Path(made.name, OUTPUT).mkdir()
    Path(made.name, "lines").write_text("1\n2\n3\n4\n")
    Path(made.name, "records").write_bytes(record_streams.framed(b"one") * 3)
    write_checkpoint(f"{made.name}/saved", {"a": np.arange(4).reshape(2, 2)})
    return made


def _serialized(values):
    write_tensor(proto := message_class("TensorProto")(), np.array(values, np.int64))
    return proto.SerializeToString()


def encoded_for(op_type, operand):
    if operand == "contents" and (formats := [kind for word, kind in _IMAGE_FORMATS.items() if word in op_type]):
        Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3)).save(stream := io.BytesIO(), formats[0])
        return stream.getvalue()
    if re.search("file|pattern|prefix|path", operand) and "Cache" not in op_type:
        if re.match("Save|Write|Snapshot|DatasetTo", op_type) or "destination" in operand:
            return f"{OUTPUT}/written".encode()
        return b"saved" if re.match("Restore|Merge", op_type) else b"records" if "TFRecord" in op_type else b"lines"
    return {
        "serialized": _serialized([1, 2]),
        "serialized_sparse": [[_serialized([[0]]), _serialized([5]), _serialized([2])]],
        "json_examples": b'{"features": {"feature": {"a": {"int64List": {"value": [1]}}}}}',
        "field_delim": b",",
        "tensor_names": [b"a"],
        "tensor_name": b"a",
        "shape_and_slices": [b"2 2 -:-"],
        "shapes_and_slices": [b""],
    }.get(operand, b"")
