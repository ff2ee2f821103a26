"""Strings, records and sparse indices, without TensorFlow. The known values are TensorFlow's."""

import functools
import io
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from hypothesis import given, settings
from hypothesis import strategies as st

import graphkiln as gk
from graphkiln._formats.schema import message_class
from graphkiln.ir.types import F32, I32, I64, STRING
from graphkiln.runtime.host.text import re2_binding, regexes
from support.graph_builder import Graph, shape_attr
from support.op_draws.records import feature, feature_map
from support.vector_models import compiled

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
texts = st.lists(st.lists(st.sampled_from([b"a", b",", b" ", b"\0", b"\xff", "é".encode()]), max_size=8).map(b"".join))


def first(g, x):
    return g.op("Reshape", x, g.const([], np.int32))


def strings(items):
    return np.array(items, object)


def parse(g, x, names=()):
    """A sparse feature `s`, a required dense one `d`, and a ragged one `r`."""
    keys = [g.const([key], object) for key in (b"s", b"d", b"r")]
    return g.op(
        "ParseExampleV2", x, g.const(names, object), *keys, [g.const([], np.float32)], name="parse", num_sparse=1,
        sparse_types=(STRING,), dense_shapes=(shape_attr([]),), ragged_value_types=(I64,), ragged_split_types=(I64,),
    )  # fmt: skip


def example(s=(), d=(1.5,), r=(), **options):
    lists = (("s", s, object), ("d", d, np.float32), ("r", r, np.int64))
    return feature_map(
        1, [(key, feature(values, dtype, **options)) for key, values, dtype in lists if values is not None]
    )


@pytest.mark.parametrize(
    ("op_type", "attrs", "buckets"),
    [
        ("StringToHashBucketFast", {}, [397263, 692700, 664279, 508201, 822577, 402508, 613558, 624599]),
        ("StringToHashBucket", {}, [283899, 861713, 756929, 465984, 904701, 986555, 185755, 763291]),
        ("StringToHashBucketStrong", {"key": (1, 2)}, [117435, 457472, 906057, 118243, 290823, 393844, 64137, 700994]),
    ],
)
def test_buckets_for_each_range_of_lengths(op_type, attrs, buckets):
    model = compiled(lambda g, x: g.op(op_type, x, num_buckets=10**6, **attrs))
    assert model([bytes(range(256 - size, 256)) for size in (0, 3, 7, 16, 32, 64, 65, 200)]).tolist() == buckets


def test_properties_of_strings():
    def build(g, x):
        split = g.op("StringSplit", x, g.const(b", ", object))
        there_and_back = g.op("DecodeBase64", g.op("EncodeBase64", x))
        splits, points = g.op("UnicodeDecode", x, input_encoding="UTF-8")
        repaired = g.op("UnicodeEncode", points, splits, output_encoding="UTF-8")
        return [*split[:2], there_and_back, repaired, g.op("Add", x, x), g.op("Unique", x)[0]]

    model = compiled(build)

    @seeded
    @given(texts)
    def check(items):
        indices, tokens, decoded, repaired, doubled, distinct = (x.tolist() for x in model(strings(items)))
        rows = [re.findall(rb"[^, ]+", item) for item in items]
        assert tokens == [token for row in rows for token in row]
        assert indices == [[i, j] for i, row in enumerate(rows) for j in range(len(row))]
        assert (decoded, doubled) == (items, [item * 2 for item in items])
        assert repaired == [item.decode(errors="replace").encode() for item in items]
        assert distinct == list(dict.fromkeys(items))

    check()


def test_examples_give_back_what_was_put_in():
    model, integers = compiled(parse), st.lists(st.integers(-(2**63), 2**63 - 1), max_size=4)

    @seeded
    @given(
        st.lists(
            st.tuples(st.none() | texts, st.floats(width=32, allow_nan=False), st.none() | integers, st.booleans())
        )
    )
    def check(records):
        serialized = [example(s, [d], r, packed=packed) for s, d, r, packed in records]
        indices, values, shape, dense, flat, splits = model(strings(serialized))
        sparse = gk.SparseTensor(indices, values, shape).to_dense()
        assert [row[: len(s or ())].tolist() for row, (s, *_) in zip(sparse, records)] == [s or [] for s, *_ in records]
        assert dense.tolist() == [record[1] for record in records]
        assert gk.RaggedTensor(flat, splits).to_list() == [record[2] or [] for record in records]

    check()


def test_a_damaged_example_is_refused_or_read_as_protobuf_reads_it():
    model, rng, whole = compiled(parse), np.random.default_rng(0), example([b"ab", b""], [2], [1, -2, 300])
    outcomes = set()
    for _ in range(3000):
        record = bytearray(whole[: rng.integers(len(whole))] if rng.random() < 0.1 else whole)
        for place in rng.integers(len(record), size=rng.integers(1, 3)) if record else ():
            record[place] = rng.choice([0, 1, 8, 10, 127, 128, 255, rng.integers(256)])
        try:
            flat = model([bytes(record)])[4]
            theirs = message_class("Example").FromString(bytes(record)).features.feature["r"].int64_list.value
        except gk.errors.InvalidArgumentError as error:
            outcomes.add("refused")
            assert "'parse'" in error.message
        except Exception as error:  # protobuf also checks what we skip, such as the UTF-8 of keys
            assert type(error).__name__ == "DecodeError"
        else:
            outcomes.add("read")
            assert not theirs or flat.tolist() == list(theirs)
    assert outcomes == {"read", "refused"}


def test_padding_keeps_its_nul_bytes():
    def build(g, x):
        padded = g.op(
            "ParseExampleV2",
            x,
            *(g.const(k, object) for k in ([], [], [b"s"], [])),
            [g.const(b"\0", object)],
            num_sparse=0,
            sparse_types=(),
            dense_shapes=(shape_attr([None]),),
            ragged_value_types=(),
            ragged_split_types=(),
        )
        return [padded, g.op("DecodeCSV", g.const([b","], object), [g.const([b"\0"], object)] * 2)[0]]

    padded, field = compiled(build)([example([b"a\0"]), example()])
    assert (padded.tolist(), field.tolist()) == ([[b"a\0"], [b"\0"]], [b"\0"])
    assert gk.SparseTensor([[1]], [b"a\0"], [2]).to_dense(b"\0").tolist() == [b"\0", b"a\0"]


def test_concatenated_examples_merge_and_the_last_feature_wins():
    assert compiled(parse)([example(d=[1], r=[7]) + example(d=[2], r=None)])[3:5] == [[2], [7]]


def test_keys_are_sorted_and_made_distinct_at_any_size():
    model = compiled(lambda g, x: [*g.op("Unique", x), g.op("TopKV2", x, g.op("Size", x))[1]], np.int64)
    rng = np.random.default_rng(0)
    for size in [*range(20), 65, 1000, 4097]:
        for keys in (rng.integers(-3, size + 1, size), np.arange(size) << 40, rng.integers(-(2**63), 2**63, size)):
            distinct, numbers, order = model(keys)
            assert distinct.tolist() == list(dict.fromkeys(keys.tolist()))
            assert np.array_equal(distinct[numbers], keys)
            assert np.array_equal(order, np.argsort(~keys, kind="stable"))


@pytest.mark.parametrize("limit", [5, 2**31, 2**62])
def test_sparse_indices_are_ordered_whether_or_not_they_fit_in_one_number(limit):
    def build(g, x):
        indices = g.op("Reshape", x, g.const([-1, 2], np.int32))
        values = g.op("Sum", indices, g.const(1, np.int32))
        return g.op("SparseReorder", indices, values, g.const([limit] * 2, np.int64))[0]

    indices = np.random.default_rng(0).choice([0, 1, limit - 1], (50, 2))
    assert compiled(build, np.int64)(indices.ravel()).tolist() == sorted(indices.tolist())


def csv(g, x):
    return g.op("DecodeCSV", x, [g.const([], np.int32), g.const([b"-"], object)], name="parse")


def single(op_type, *constants, scalar=False, **attrs):
    def build(g, x):
        return g.op(
            op_type, first(g, x) if scalar else x, *(g.const(c, object) for c in constants), name="parse", **attrs
        )

    return build


@pytest.mark.parametrize(
    ("build", "records", "message"),
    [
        (parse, [example(), b"\x0a\x05ab"], r"Could not parse example input 1, value: '\\n\\x05ab'"),
        (parse, [example(), example(d=None)], r"Feature: d \(data type: float\) is required .* Index: 1"),
        (parse, [example(d=[1, 2])], r"Key: d, Index: 0.* Values size: 2 but output shape: \[\]"),
        (lambda g, x: parse(g, x, [b"ann"]), [feature_map(1, [("d", feature([1], np.int64))])], "Name: ann.*int64 but"),
        (csv, [b"1,a", b"1;a"], "Expect 2 fields but have 1 in record 1"),
        (csv, [b"1,a", b",a"], "Field 0 is required but missing in record 1"),
        (csv, [b"1,a", b"1.5,a"], "Field 0 in record 1 is not a valid int32: 1.5"),
        (csv, [b'1,"a'], "has to end with quote in record 0"),
        (single("StringToNumber", out_type=I32), [b"1", b"\xff\n"], r"string: \\xff\\n \(element 1\)"),
        (single("StringToNumber", out_type=I32), [b"2147483648"], "2147483648"),
        (single("RegexFullMatch", b"(a"), [b"a"], r"Invalid pattern: \(a, error: missing \)"),
        (single("StaticRegexReplace", pattern="(?=a)", rewrite=""), [b"a"], "Invalid pattern"),
        (single("DecodeBase64"), [b"a+b/"], "web-safe"),
        (single("DecodeRaw", out_type=F32), [b"abcd", b"abc"], "element 1 has size 3"),
        (single("UnicodeDecode", input_encoding="UTF-8", errors="strict"), [b"\xff"], "Invalid formatting"),
        (single("UnicodeDecode", input_encoding="rot13"), [b"a"], "Could not create converter"),
        (single("DecodeWav", scalar=True), [b"OggS"], "Expected RIFF but found OggS"),
        (single("DecodeJpeg", scalar=True), [b"<html>"], "Unknown image file format.*begins '<html>'"),
        (single("DecodeBmp", scalar=True), [b"BM"], "Invalid BMP header"),
        (single("ParseTensor", scalar=True, out_type=F32), [b"\xff"], "as TensorProto"),
    ],
)
def test_bad_input_names_the_node_and_the_record(build, records, message):
    with pytest.raises(gk.errors.InvalidArgumentError, match=f"node 'parse'.*{message}"):
        compiled(build)(records)


def test_an_image_cut_short_is_invalid():
    image_module, stream = pytest.importorskip("PIL.Image"), io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    image_module.fromarray(pixels).save(stream, "PNG")
    model = compiled(single("DecodePng", scalar=True))
    assert np.array_equal(model([stream.getvalue()]), pixels)
    for size in (10, 200):
        with pytest.raises(gk.errors.InvalidArgumentError, match=f"Invalid PNG data, size {size}"):
            model([stream.getvalue()[:size]])
    with pytest.raises(gk.errors.InvalidArgumentError, match="it has no pixels"):
        model([stream.getvalue()[:33] + stream.getvalue()[-12:]])


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(gk.errors.UnimplementedError, match=r"pip install 'graphkiln\[images\]'"):
        compiled(single("DecodePng", scalar=True))([b"\x89PNG\r\n\x1a\n"])


def test_libraries_are_imported_only_for_ops_that_need_them():
    g = Graph()
    g.op("StringToHashBucketFast", g.const([b"a"], object), num_buckets=3)
    code = (
        f"import sys, graphkiln as gk; gk.compile({g.proto.SerializeToString()!r}).run();"
        "assert not {'re2', 'PIL', 'siphashc'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


SETS = ["[^a-z ]", "[^a]+", r"\W+", r"\S", r"[^\w\s]", "[[:punct:]]", "[^[:alpha:]]", "[^[:ascii:]]+", "[^^]"]


@pytest.mark.parametrize("pattern", [*SETS, r"\p{Cc}|\p{Cf}", r"a|[\w^]+", r"\^|\s+|.", r"([a ]+|\x00)"])
def test_a_set_of_characters_is_replaced_as_re2_replaces_it(pattern):
    pieces = [b"a", b"^", b" ", b"\n", b"\0", *(bytes([x]) for x in b"\x80\x90\xbf\xc1\xc2\xe0\xed\xf0\xf4\xf5")]
    rng = np.random.default_rng(0)
    lines = [b"".join(pieces[i] for i in rng.integers(len(pieces), size=200)) for _ in range(40)]
    g = Graph()
    x = g.placeholder("x", [None], object)
    # In a group, the pattern is left to RE2.
    for name, spelling in (("quick", pattern), ("plain", f"(?:{pattern})")):
        g.op("StaticRegexReplace", x, pattern=spelling, rewrite="_", name=name)
    quick, plain = gk.compile(g.proto, outputs=["quick", "plain"], target="reference")(lines)
    assert quick.tolist() == plain.tolist() != lines


@pytest.mark.parametrize("is_native", [True, False])
def test_groups_and_empty_matches_are_rewritten_as_re2_does(is_native, monkeypatch):
    """Where the package hides RE2's own methods, the loops call back into Python."""
    assert re2_binding._native_methods() or sys.platform != "linux"
    if not is_native:
        monkeypatch.setattr(re2_binding, "_native_methods", tuple)
    monkeypatch.setattr(regexes, "compiled", re2_binding.Regex)

    def build(g, x):
        rules = [(r"(a)|(b)", r"<\2\1>"), ("b*", "-"), (r"\w", r"\0" * 2000)]
        replaced = [g.op("StaticRegexReplace", x, pattern=old, rewrite=new) for old, new in rules]
        return [*replaced, g.op("StaticRegexFullMatch", x, pattern="a.*")]

    results = compiled(build, target="reference")([b"", "abé".encode(), b"a\xe2\x82"])
    assert [result.tolist() for result in results] == [
        [b"", "<a><b>é".encode(), b"<a>\xe2\x82"],
        [b"-", "-a-é-".encode(), b"-a-\xe2-\x82-"],
        [b"", b"a" * 2000 + b"b" * 2000 + "é".encode(), b"a" * 2000 + b"\xe2\x82"],
        [False, True, False],
    ]


def test_messages_are_described_by_tensorflow_or_by_a_file_that_may_be_read(tmp_path):
    def decoded(g, x, **source):
        return g.op("DecodeProtoV2", x, field_names=("value",), output_types=(I64,), **source)

    numbers = message_class("Int64List")
    records = [numbers(value=values).SerializeToString() for values in ([3, -4], [])]
    files = descriptor_pb2.FileDescriptorSet()
    numbers.DESCRIPTOR.file.CopyToProto(files.file.add())
    (tmp_path / "described").write_bytes(files.SerializeToString())
    in_file = {"message_type": numbers.DESCRIPTOR.full_name, "descriptor_source": str(tmp_path / "described")}
    for source in ({"message_type": "tensorflow.Int64List"}, in_file):
        model = compiled(functools.partial(decoded, **source), allow_read=tmp_path, target="reference")
        assert [result.tolist() for result in model(records)] == [[[2], [0]], [[3, -4], [0, 0]]]
    with pytest.raises(gk.errors.PermissionDeniedError):
        compiled(functools.partial(decoded, **in_file), target="reference")(records)


def test_a_text_message_that_is_nested_too_deeply_is_damaged():
    attrs = {"message_type": "tensorflow.AttrValue", "field_names": ("i",), "output_types": (I64,)}
    model = compiled(lambda g, x: g.op("DecodeProtoV2", x, message_format="text", **attrs), target="reference")
    with pytest.raises(gk.errors.DataLossError, match="Unable to parse record 0"):
        model([b"func { attr { value {" * 2000])


@pytest.mark.parametrize("op_type", ["StaticRegexFullMatch", "StaticRegexReplace"])
@pytest.mark.parametrize("is_native", [True, False])
def test_a_handle_is_no_text_for_a_native_loop(op_type, is_native, monkeypatch):
    if not is_native:
        monkeypatch.setattr(re2_binding, "_native_methods", tuple)
    monkeypatch.setattr(regexes, "compiled", re2_binding.Regex)
    attrs = {"rewrite": ""} if op_type == "StaticRegexReplace" else {}
    model = compiled(
        lambda g, _: g.op(op_type, g.op("FIFOQueue", component_types=(F32,)), pattern="a*", **attrs), target="reference"
    )
    with pytest.raises(gk.errors.InvalidArgumentError, match="holds a handle"):
        model([])


def test_the_characters_of_one_text_take_linear_memory():
    text = "aé😀" * 500
    g = Graph()
    positions, sizes = g.const(np.arange(len(text)), np.int32), g.const(np.ones(len(text)), np.int32)
    g.op("Substr", g.placeholder("x", [], object), positions, sizes, unit="UTF8_CHAR")
    model = gk.compile(g.proto, target="reference")
    assert model(text).tolist() == [character.encode() for character in text]
    tracemalloc.start()
    model(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(text)
