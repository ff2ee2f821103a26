import numpy as np
import pytest
from google.protobuf import text_format

from graphkiln._formats.schema import message_class
from graphkiln.dialects.tf.tensors import read_tensor, write_tensor
from graphkiln.errors import InvalidArgumentError
from graphkiln.ir.types import DTYPES


def tensor(dtype, shape, fields):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return text_format.Parse(f"dtype: DT_{dtype} tensor_shape {{ {dims} }} {fields}", message_class("TensorProto")())


@pytest.mark.parametrize(
    ("dtype", "shape", "fields", "expected"),
    [
        ("FLOAT", [4], "float_val: [1, 2]", [1, 2, 2, 2]),
        ("FLOAT", [2], "float_val: [1, 2, 3]", [1, 2]),
        ("INT64", [2, 1], "", [[0], [0]]),
        ("STRING", [2], "", [b"", b""]),
        ("STRING", [3], r'string_val: ["a", "b\000"]', [b"a", b"b\0", b"b\0"]),
        ("STRING", [2], r'tensor_content: "\001\002abc"', [b"a", b"bc"]),
        ("HALF", [], "half_val: 15360", 1),
        ("BFLOAT16", [], "half_val: 16256", 1),
        ("INT8", [], "int_val: 200", -56),
        ("COMPLEX64", [2], "scomplex_val: [1, 2]", [1 + 2j, 1 + 2j]),
        ("INT16", [1], r'int_val: 7 tensor_content: "\001\001"', [257]),
        ("BOOL", [2], r'tensor_content: "\000\002"', [False, True]),
        ("FLOAT", [0, 2], "float_val: 1", []),
    ],
)
def test_stored_forms(dtype, shape, fields, expected):
    array = read_tensor(tensor(dtype, shape, fields))
    assert (array.tolist(), array.shape) == (expected, tuple(shape))


def test_one_repeated_value_takes_no_memory():
    array = read_tensor(tensor("FLOAT", [1 << 20, 1 << 20], "float_val: 3"))
    assert (array.strides, array[5, 7]) == ((0, 0), 3)


@pytest.mark.parametrize(
    ("dtype", "shape", "fields", "words"),
    [
        ("FLOAT", [2], 'tensor_content: "abcd"', "needs 8 bytes, but has 4"),
        ("STRING", [2], r'tensor_content: "\005"', "not a tensor of 2 strings"),
        ("FLOAT", [-1], "", "cannot have the shape"),
        ("FLOAT", [1 << 40, 1 << 40], "", "cannot have the shape"),
    ],
)
def test_malformed(dtype, shape, fields, words):
    with pytest.raises(InvalidArgumentError, match=words):
        read_tensor(tensor(dtype, shape, fields))


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES.values() if dtype.is_numeric], ids=str)
def test_written_tensors_read_back(dtype):
    values = np.array([[3, 0, 1], [-1, 7, 2]]).astype(dtype.numpy)
    for array in (values, values.T, values[1, 0, ...], np.broadcast_to(values[1, 0], (2, 2)), values[:0]):
        write_tensor(proto := message_class("TensorProto")(), array)
        found = read_tensor(proto)
        assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes())
