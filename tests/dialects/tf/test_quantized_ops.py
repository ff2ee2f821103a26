"""What the draws of single quantised ops leave out: bad attributes, inputs that TensorFlow refuses, and networks."""

import numpy as np
import pytest

import graphkiln as gk
from support.graph_builder import Graph, element
from support.op_draws import DRAWS, Dice, Fixed
from support.op_draws.graphs import add_draw
from support.op_draws.quantized import QINT8, QINT32, QUINT8
from support.stock_tensorflow import stock_answer

Invalid, Unimplemented = gk.errors.InvalidArgumentError, gk.errors.UnimplementedError


def run(op_type, *operands, target="reference", producer=1000, **attrs):
    g, feeds = Graph(), {}
    g.proto.versions.producer = producer

    def tensor(operand):
        array = np.float32(operand) if isinstance(operand, int | float) else operand
        array = feeds[f"x{len(feeds)}"] = array.array if isinstance(array, Fixed) else array
        return g.placeholder(f"x{len(feeds) - 1}", array.shape, array.dtype)

    outputs = [result.name for result in add_draw(g, op_type, operands, attrs, tensor)]
    return gk.compile(g.proto, inputs=list(feeds), outputs=outputs, target=target).run(feeds)


def unsigned(values):
    return np.array(values, np.uint8).view(QUINT8)


@pytest.mark.parametrize(
    ("op_type", "attrs", "error", "message"),
    [
        ("QuantizeV2", {"axis": 7}, Invalid, "axis must be -1 or less than the input's rank"),
        ("QuantizeV2", {"mode": "MIN_FIRST", "round_mode": "HALF_TO_EVEN"}, Invalid, "only for mode 'SCALED'"),
        ("Dequantize", {"axis": -2}, Invalid, "axis must be -1 or"),
        ("Dequantize", {"mode": "SCALED", "dtype": element("bfloat16")}, Invalid, "'MIN_COMBINED'"),
        ("Requantize", {"out_type": QINT8}, Unimplemented, r"supports the types \(qint32 quint8\), not \(qint32 qint8"),
        ("QuantizedMatMul", {"Toutput": QUINT8}, Unimplemented, "supports the types"),
        ("QuantizedRelu", {"out_type": QINT8}, Invalid, "out_type must be the type of the features"),
        ("QuantizedConv2D", {"strides": [1, 1, 2, 1]}, Invalid, "strides of rows and columns must be equal"),
        ("QuantizedConv2D", {"strides": [1, 0, 0, 1]}, Invalid, "strides must be positive"),
        ("QuantizedConv2D", {"dilations": [1, 2, 2, 1]}, Invalid, "dilations must all be 1"),
        ("QuantizedAvgPool", {"ksize": [1, 2]}, Invalid, "ksize must specify 4 dimensions"),
        ("QuantizedInstanceNorm", {"output_range_given": True, "given_y_max": -3.0}, Invalid, "less than given_y_max"),
        ("UniformQuantize", {"quantization_axis": 5}, Invalid, "quantization_axis must be -1 or less than"),
        ("UniformRequantize", {"output_quantization_max_val": 1 << 40}, Invalid, "does not fit"),
        ("UniformQuantizedDot", {"lhs_quantization_axis": 0}, Invalid, "lhs_quantization_axis must be -1"),
        ("UniformQuantizedDotHybrid", {"rhs_quantization_axis": 0}, Invalid, "must be -1 or 1"),
        ("UniformQuantizedConvolution", {"padding": "FULL"}, Invalid, "SAME, VALID or EXPLICIT"),
        ("UniformQuantizedConvolution", {"padding": "EXPLICIT", "explicit_padding": [1]}, Invalid, "explicit_padding"),
        ("UniformQuantizedConvolution", {"window_strides": [1, 1, 1]}, Invalid, "window_strides must have"),
        ("UniformQuantizedConvolution", {"feature_group_count": 0}, Invalid, "must be positive"),
        ("UniformQuantizedConvolution", {"feature_group_count": 7}, Invalid, "7 groups"),
        ("UniformQuantizedConvolution", {"batch_group_count": 7}, Invalid, "must divide the batch"),
        ("UniformQuantizedConvolution", {"dimension_numbers": "x"}, Invalid, "not a serialised message"),
        ("UniformQuantizedConvolution", {"dimension_numbers": "\x1a\x01\x01"}, Invalid, "must name each of"),
    ],
)
def test_bad_attributes(op_type, attrs, error, message):
    *operands, drawn = DRAWS[op_type](Dice(op_type, 0))
    with pytest.raises(error, match=f"{op_type}.*{message}"):
        run(op_type, *operands, **drawn | attrs)


def test_relu_x_clamps_to_the_code_of_its_ceiling():
    codes, low, high = run("QuantizedReluX", unsigned([0, 60, 70, 255]), 20, -55, 200)
    assert (codes.tolist(), low, high) == ([55, 60, 70, 75], -55, 200)


@pytest.mark.parametrize(("op_type", "combine"), [("QuantizedAdd", np.add), ("QuantizedMul", np.multiply)])
def test_any_shapes_broadcast(op_type, combine):
    x, y = np.array([[0], [9], [255]]), np.array([1, 200])
    codes, low, high = run(op_type, unsigned(x), unsigned(y), -5, 250, 0, 255)
    [found] = run("Dequantize", codes.view(QINT32), low, high, mode="SCALED")
    np.testing.assert_allclose(found, combine(x - 5, y), atol=0.2)


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize("low", [-300, -255, -7, 0, 40])
def test_padding_is_zero_even_if_the_range_has_no_code_for_it(low, target):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (2, 5, 6, 3)), rng.integers(0, 256, (3, 2, 3, 4))
    attrs = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    [found, *_] = run("QuantizedConv2D", unsigned(x), unsigned(w), low, low + 255, -9, 246, target=target, **attrs)
    [expected] = run("Conv2D", np.float64(x + low), np.float64(w - 9), **attrs)
    np.testing.assert_array_equal(found, expected)


def test_the_first_quantize_and_dequantize_is_the_second_with_its_range_in_attributes():
    x, attrs = np.linspace(-3, 3, 50, dtype=np.float32), {"num_bits": 4, "range_given": True}
    [found] = run("QuantizeAndDequantize", x, producer=21, input_min=-1.0, input_max=2.0, **attrs)
    np.testing.assert_array_equal(found, run("QuantizeAndDequantizeV2", x, -1, 2, **attrs)[0])
    assert len(np.unique(found)) == 1 << 4


@pytest.mark.parametrize("op_type", ["QuantizedConv2D", "QuantizedMatMul", "UniformQuantizedConvolutionHybrid"])
def test_products_multiply_bytes(op_type):
    *operands, attrs = DRAWS[op_type](Dice(op_type, 1))
    g = Graph()
    x = g.placeholder("x", operands[0].shape, operands[0].dtype)
    y = add_draw(g, op_type, operands, attrs, lambda a: x if a is operands[0] else g.const(a, a.dtype))[0]
    lines = gk.compile(g.proto, outputs=[y.name], target="reference").ir("prim").splitlines()
    [product] = (line for line in lines if '"prim.conv"' in line or '"prim.dot"' in line)
    assert "accumulate = i32" in product


@pytest.mark.oracle
@pytest.mark.parametrize("shape", [[2, 12, 9, 3], [None, None, None, 3]])
def test_a_network_has_tensorflows_bits(shape):
    """Its layers fuse, and each range is found at run time."""
    pytest.importorskip("tensorflow")
    rng, g = np.random.default_rng(0), Graph()
    x, every_axis = g.placeholder("x", shape), g.const(range(4), np.int32)

    def layer(op_type, previous, shape, **attrs):
        weights = g.const(unsigned(rng.integers(0, 256, shape)), QUINT8)
        wide = g.op(op_type, previous[0], weights, *previous[1:], g.const(-0.7), g.const(0.9), **attrs)
        return g.op("Requantize", *wide, *g.op("RequantizationRange", *wide), out_type=element(QUINT8))

    ends = g.op("Min", x, every_axis), g.op("Max", x, every_axis)
    y = g.op("QuantizeV2", x, *ends, T=element(QUINT8), mode="MIN_FIRST")
    y = layer("QuantizedConv2D", y, [3, 3, 3, 20], strides=(1, 1, 1, 1), padding="SAME")
    y = g.op("QuantizedRelu", *layer("QuantizedBiasAdd", y, [20], out_type=element(QINT32)))
    y = g.op("QuantizedAvgPool", *y, ksize=(1, 2, 2, 1), strides=(1, 2, 2, 1), padding="SAME")
    y = layer("QuantizedMatMul", g.op("QuantizedReshape", y[0], g.const([-1, 20], np.int32), *y[1:]), [20, 33])
    g.op("Dequantize", *y, mode="MIN_FIRST", name="y")
    feeds = {"x:0": rng.normal(size=(2, 12, 9, 3)).astype(np.float32)}
    [expected] = stock_answer(g.proto, feeds, ["y:0"])
    np.testing.assert_array_equal(gk.compile(g.proto, outputs=["y"]).run(feeds)[0], expected, strict=True)
