"""The JSON of REST requests and replies."""

import contextlib
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphkiln as gk
from graphkiln._formats.schema import message_class
from graphkiln._serving.protocol.json_replies import predict_reply, reply_size
from graphkiln._serving.protocol.json_requests import parse_examples, parse_predict, read_document

PAIR = [gk.TensorSpec(None, np.float32, "a"), gk.TensorSpec(None, np.int32, "b:0")]


def parsed(body, dtype=np.float32):
    return parse_predict(body if isinstance(body, bytes) else body.encode(), [gk.TensorSpec(None, dtype, "x")]).feeds[
        "x"
    ]


@pytest.mark.parametrize(
    ("body", "dtype", "expected"),
    [
        ('{"instances": [1, 2.5]}', np.float32, [1, 2.5]),
        ('{"instances": [{"x": [1]}, {"x": [2]}]}', np.int8, [[1], [2]]),
        ('{"inputs": 3}', np.float64, 3),
        ('{"inputs": {"x": [[], []], "ignored": 1}}', np.int32, [[], []]),
        ('{"inputs": [NaN, Infinity, -Infinity, 1e39]}', np.float32, [math.nan, math.inf, -math.inf, math.inf]),
        ('{"inputs": [18446744073709551615]}', np.uint64, [2**64 - 1]),
        ('{"inputs": [9007199254740993]}', np.int64, [2**53 + 1]),
        ('{"inputs": [Inf, -Inf, -NaN, Infinity]}', np.float32, [math.inf, -math.inf, math.nan, math.inf]),
        (r'{"inputs": ["Inf", "\" -NaN"], "other": Inf}', object, [b"Inf", b'" -NaN']),
        (' {"inputs": [1]};\0', np.float32, [1]),
        ('{"inputs": [1], "inputs": [2]}', np.float32, [2]),
        ('{"inputs": [0.5]}', np.float16, [0.5]),
        ('{"inputs": [true, false]}', np.bool_, [True, False]),
        ('{"instances": [{"b64": "AP8="}, "é", {"b64": "_-8"}]}', object, [b"\0\xff", "é".encode(), b"\xff\xef"]),
        (b'{"inputs": ["caf\xe9"]}', object, [b"caf\xe9"]),
        ('\ufeff{"inputs":\r\n [1]}\r\n', np.float32, [1]),
        ('{"inputs": [1]}'.encode("utf-16"), np.float32, [1]),
    ],
)
def test_values(body, dtype, expected):
    np.testing.assert_array_equal(parsed(body, dtype), np.array(expected, dtype), strict=True)


def test_named_inputs_are_stacked_and_may_leave_out_the_port():
    feeds, by_rows = parse_predict(b'{"instances": [{"a": 1, "b": [2]}, {"b:0": [4], "a": 3}]}', PAIR)
    assert by_rows and {name: x.tolist() for name, x in feeds.items()} == {"a": [1, 3], "b:0": [[2], [4]]}


@pytest.mark.parametrize(
    ("body", "dtype", "message"),
    [
        ("", np.float32, "JSON Parse error: The document is empty"),
        ('{"inputs": [1,]}', np.float32, "JSON Parse error: .* at offset: 1[34]"),
        ('{"inputs": [1]}\n{"inputs": [2]}', np.float32, "A second document follows the first at offset: 15"),
        ("[1]", np.float32, r"JSON Value: \[1\] Is not object"),
        ("{}", np.float32, "Missing 'inputs' or 'instances' key"),
        ('{"inputs": 1, "instances": [1]}', np.float32, "only one of 'inputs' or 'instances'"),
        ('{"instances": []}', np.float32, "No values in 'instances' array"),
        ('{"inputs": ["1"]}', np.float32, 'JSON Value: "1" Type: String is not of expected type: float'),
        ('{"inputs": [1, true]}', np.float32, "Type: True is not of expected type: float"),
        ('{"inputs": [null]}', np.float32, "Type: Null"),
        ('{"inputs": [1.0]}', np.int32, "Type: Number is not of expected type: int32"),
        ('{"inputs": [1]}', np.bool_, "is not of expected type: bool"),
        ('{"inputs": [1, 256]}', np.uint8, "JSON Value: 256 Type: Number"),
        ('{"inputs": [-1, 9]}', np.uint64, "JSON Value: -1 Type: Number"),
        ('{"inputs": [[1], [2, 3]]}', np.float32, "list at unexpected size: 2 at level: 1 expected size: 1"),
        ('{"inputs": [1, [2]]}', np.float32, "list at unexpected level"),
        ('{"inputs": [[1], 2]}', np.float32, "found at incorrect level"),
        ('{"instances": [1, 2, 3, "x", "y"]}', np.float32, "Failed to process element: 3 of 'instances' list"),
        ('{"instances": [[1], [2], [3, 4]]}', np.float32, r"element: 2 .*Expecting shape \[1\] but got: \[2\]"),
        ('{"instances": [{"z": 1}]}', np.float32, "does not have named input: z"),
        ('{"inputs": {"b64": "!"}}', object, "Unable to base64 decode"),
        ('{"inputs": ' + "[" * 33 + "]" * 33 + "}", np.float32, "nested too deeply"),
        ("[]" * 5_000_000, np.float32, "more than 4194304 lists and objects"),
        ("[" * 200_000, np.float32, "nested too deeply"),
        ('{"inputs": ' + "9" * 5000 + "}", np.float32, "Number too big"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_have_tensorflow_servings_words(body, dtype, message):
    with pytest.raises(gk.errors.InvalidArgumentError, match=message):
        parsed(body, dtype)


def test_the_literal_decides_a_features_kind():
    (example,), context = parse_examples(read_document(b'{"examples": [{"i": [1, true], "f": 1.0, "s": "x"}]}'))
    feature = message_class("Example").FromString(example).features.feature
    assert (feature["i"].int64_list.value, feature["f"].float_list.value) == ([1, 1], [1.0])
    assert (feature["s"].bytes_list.value, context) == ([b"x"], b"")
    with pytest.raises(gk.errors.InvalidArgumentError, match="feature: x expecting type: int64"):
        parse_examples({"examples": [{"x": [1, 2.0]}]})


_KEYS = st.sampled_from(["a", "b", "x", "b64", "\ud800"])
_LEAVES = st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | st.text(max_size=3) | _KEYS
_VALUES = st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner), max_leaves=6)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(_VALUES, max_size=2))
def test_any_json_is_read_or_refused(value):
    for key in ("inputs", "instances", "examples"):
        body = json.dumps({key: value}).encode()
        for dtype in (np.float32, np.uint8, object):
            with contextlib.suppress(gk.errors.InvalidArgumentError):
                assert parsed(body, dtype).dtype == dtype
        with contextlib.suppress(gk.errors.InvalidArgumentError):
            assert len(parse_examples(read_document(body))[0]) == len(value)


@pytest.mark.parametrize("count", [5, 20_000])
def test_floats_have_six_digits_or_else_nine(count):
    random = np.random.default_rng(0)
    powers = 10.0 ** np.arange(-20, 10)
    x = np.concatenate([[0.1, 1 / 3, 2, -0.0, 1e-45], powers, random.normal(size=count) * random.choice(powers, count)])
    x = x.astype(np.float32)[:count]
    expected = [float(f"{v:.6g}" if np.float32(f"{v:.6g}") == np.float32(v) else f"{v:.9g}") for v in x.tolist()]
    reply = predict_reply({"y": x}, by_rows=False)
    assert reply.startswith(b'{"outputs":[0.1,0.333333343,2.0,-0.0,') and json.loads(reply)["outputs"] == expected


def test_replies():
    text = np.array([b"a", b"\xff"], object)
    outputs = {"s": text, "s_bytes": text, "f": np.array([[np.nan], [-np.inf]], np.float32)}
    assert predict_reply(outputs, by_rows=True) == (
        b'{"predictions":[{"s":"a","s_bytes":{"b64":"YQ=="},"f":[NaN]},'
        b'{"s":{"b64":"/w=="},"s_bytes":{"b64":"/w=="},"f":[-Infinity]}]}'
    )
    assert predict_reply({"a": np.array(1), "b": np.array([True])}, by_rows=False) == b'{"outputs":{"a":1,"b":[true]}}'
    for second, message in ((np.array(1), "has no shape information"), (np.ones(3), "has inconsistent batch size: 3")):
        with pytest.raises(gk.errors.InvalidArgumentError, match=message):
            predict_reply({"a": text, "b": second}, by_rows=True)


@pytest.mark.parametrize(
    "array", [np.array([b"x" * 10**6], object), np.zeros((10**5, 0)), np.zeros((10**4, 1, 1), bool)], ids=range(3)
)
def test_a_replys_size_counts_its_text_and_its_lists(array):
    assert 0.5 < reply_size(array) / len(predict_reply({"y": array}, by_rows=False)) < 2


def test_an_empty_result_cannot_stand_for_a_huge_reply():
    with pytest.raises(gk.errors.ResourceExhaustedError, match=r"empty result of shape \[100000,100000,0\]"):
        reply_size(np.zeros((10**5, 10**5, 0)))
