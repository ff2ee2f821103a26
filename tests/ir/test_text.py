"""Printing and parsing."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphkiln.errors import InvalidArgumentError
from graphkiln.ir import DYNAMIC, Builder, Function, FunctionRef, Location, Module, PartialShape, Region
from graphkiln.ir.attributes import attribute_key, bytes_to_text
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.text.side_file import SideFileWriter
from graphkiln.ir.types import DTYPES, TensorType

QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
NUMERIC = [dtype for dtype in DTYPES.values() if dtype.is_numeric]
texts = st.binary(max_size=8).map(bytes_to_text) | st.sampled_from(["true", "unit", "f32", "dense", "loc", "a.b", "é"])
shapes = st.none() | st.lists(st.integers(0, 9) | st.just(DYNAMIC), max_size=3).map(tuple)


@st.composite
def arrays(draw):
    """Any bit patterns, so that NaN payloads, infinities and denormals all occur."""
    shape = draw(st.sampled_from([(), (0,), (1,), (2, 0), (3,), (2, 1, 2), (101,)]))
    size, dtype = int(np.prod(shape)), draw(st.sampled_from([*NUMERIC, None]))
    if dtype is None:
        return np.array(draw(st.lists(st.binary(max_size=3), min_size=size, max_size=size)), object).reshape(shape)
    raw = np.frombuffer(draw(st.binary(min_size=size * dtype.size, max_size=size * dtype.size)), np.uint8)
    return (raw > 127 if dtype.kind == "b" else raw.view(dtype.numpy)).reshape(shape)


attributes = st.recursive(
    st.one_of(
        st.booleans(),
        st.integers(-(2**63), 2**63 - 1),
        st.floats(),
        st.floats(width=32).map(np.float32),
        texts,
        arrays(),
        shapes.map(PartialShape),
        st.sampled_from(list(DTYPES.values())),
        st.builds(TensorType, shapes, st.sampled_from(NUMERIC)),
        st.just(FunctionRef("main", {"n": 1})),
    ),
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.dictionaries(texts.filter(bool), inner, max_size=3),
    max_leaves=4,
)


def module_with(attrs, location=Location()):  # noqa: B008 - immutable
    b = Builder(Region(), location=location)
    b.create("test.op", attrs=attrs)
    b.create("func.return")
    return Module({"main": Function("main", b.region)})


@QUICK
@given(attributes, st.booleans())
def test_every_attribute_reads_back_exactly(value, generic):
    text = print_module(module_with({"a": value}), generic=generic)
    parsed = parse_module(text)
    assert attribute_key(parsed.main.body.first.attrs["a"]) == attribute_key(value)
    assert print_module(parsed, generic=generic) == text


@QUICK
@given(st.lists(st.tuples(texts.filter(bool), st.sampled_from(["", "Add"])), min_size=1, max_size=3))
def test_locations_read_back(parts):
    location = Location.fuse(Location(*part) for part in parts)
    assert parse_module(print_module(module_with({}, location), locations=True)).main.body.first.location == location


def test_spacing_does_not_matter():
    line = '%0 = "t.x"(%a, %a) : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>'
    tidy = f"func.func @f(%a: tensor<2xf32>) {{\n{line}\nreturn\n}}"
    expected = print_module(parse_module(tidy))
    for odd in (tidy.replace(", ", ",").replace(" = ", "=").replace(" -> ", "->"), tidy.replace(" ", " // note\n\t")):
        assert print_module(parse_module(odd)) == expected


@pytest.mark.parametrize(
    ("line", "column", "words"),
    [
        ('%0 = "t.x"( : () -> ()', 13, "unexpected ':"),
        ('"t.x"() {a = $} : () -> ()', 14, "unexpected character '$'"),
        ('"t.x"(%9) : (tensor<f32>) -> ()', 1, "undefined value %9"),
        ('"t.x"(%a) : (tensor<i32>) -> ()', 1, "%a has type tensor<f32>, but is used as tensor<i32>"),
        ('%a = "t.x"() : () -> tensor<f32>', 6, "redefinition of %a"),
        ('"t.x"() {a = dense<[1, 2]> : tensor<3xi32>} : () -> ()', 43, "do not have the shape [3]"),
        ('"t.x"() {a = dense<300> : tensor<i8>} : () -> ()', 37, "300 is not a value of type i8"),
        ('"t.x"() {a = dense_resource<__elided__> : tensor<3xi32>} : () -> ()', 56, "left out of the text"),
        ('"t.x"() {f = @absent} : () -> ()', 1, "no function named 'absent'"),
        ('%0 = "t.x"(%0) : (tensor<f32>) -> tensor<f32>', 6, "not defined before this use"),
    ],
)
def test_errors_have_a_line_and_a_column(line, column, words):
    with pytest.raises(InvalidArgumentError) as raised:
        parse_module(f"func.func @main(%a: tensor<f32>) {{\n{line}\nreturn\n}}", "m.mlir")
    assert raised.value.message.startswith(f"m.mlir:2:{column}: ")
    assert words in raised.value.message


def test_constants_in_a_side_file(tmp_path):
    values = {"a": np.arange(5, dtype=np.int8), "b": np.arange(6.0).reshape(2, 3).T}
    stream = io.BytesIO()
    text = print_module(module_with(values), elide_above=0, side_file=SideFileWriter("w.bin", stream))
    (tmp_path / "w.bin").write_bytes(stream.getvalue())
    assert attribute_key(parse_module(text, folder=tmp_path).main.body.first.attrs) == attribute_key(values)
    for content, words in ((stream.getvalue()[:-1], "too short"), (b"\1" + stream.getvalue()[1:], "damaged")):
        (tmp_path / "w.bin").write_bytes(content)
        with pytest.raises(InvalidArgumentError, match=words):
            parse_module(text, folder=tmp_path)
    with pytest.raises(InvalidArgumentError, match="must be in the text's folder"):
        parse_module(text.replace("w.bin", "../w.bin"), folder=tmp_path / "inner")
