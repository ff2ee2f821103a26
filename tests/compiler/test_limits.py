"""A small file that asks for too much is refused, in a process with little memory and time to spare."""

import dataclasses
import gzip
import json
import os
import subprocess
import sys

import cramjam
import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln.ir import FunctionRef
from graphkiln.ir.limits import parse_limits
from graphkiln.tools.cli import main
from support.graph_builder import Graph, element, shape_attr

CAPPED = """
import json, resource, sys
import graphkiln as gk
import numpy as np

resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
messages = {}
for path in sys.argv[2:]:
    try:
        model = gk.compile(path, outputs=None if path.endswith("mlir") else ["y"], target=sys.argv[1])
        model(*(np.full(spec.shape, 10**9, spec.dtype) for spec in model.inputs))
    except gk.errors.ResourceExhaustedError as error:
        messages[path] = error.message
print(json.dumps(messages))
"""


def ints(g, *values):
    return g.const(values, np.int32)


def repeating_constant(g, values=(1, 2), size=10**10):
    x = g.const(0)
    tensor = g.proto.node[-1].attr["value"].tensor
    tensor.tensor_shape.dim.add(size=size)
    tensor.float_val[:] = values
    return x


def doubling_constant(g):
    x = g.const([1, 2, 3])
    for _ in range(40):
        x = g.op("ConcatV2", [x, g.op("Neg", x)], g.const(0, np.int32))
    return x


def nested(g, depth, call):
    """`call(graph, function, x)` applies a function, in the function above it."""
    inner = g.function("f0", [np.float32], lambda f, x: f.op("Neg", x))
    for level in range(1, depth):
        inner = g.function(f"f{level}", [np.float32], lambda f, x, inner=inner: call(f, inner, x))
    return call(g, inner, g.placeholder("x", []))


def once(g, function, x):
    return g.op("PartitionedCall", [x], f=function, Tout=(x.dtype,))


def either(g, function, x):
    return g.op("If", g.op("Less", x, x), [x], then_branch=function, else_branch=function, Tout=(x.dtype,))


def fed_size(g):
    return g.op("Pack", [g.placeholder("n", [], np.int32), g.const(100, np.int32)])


def long_list(g):
    kind, count = element(np.float32), g.placeholder("n", [], np.int32)
    items = g.op("TensorListReserve", ints(g, 1), count, element_dtype=kind)
    items = g.op("TensorListSetItem", items, g.const(0, np.int32), g.const([1]))
    return g.op("TensorListStack", items, ints(g, 1), element_dtype=kind)


def text(g, *shape):
    """A long string, as often as the shape says."""
    long = g.op("AsString", g.const(1, np.int32), width=10**6)
    return g.op("BroadcastTo", long, ints(g, *shape)) if shape else long


def doubling_text(g):
    x = text(g)
    for _ in range(40):
        x = g.op("StringJoin", [x, x])
    return x


def decompressed(g, method, compress, copies, members):
    return g.op(
        "DecodeCompressed",
        g.const([bytes(compress(bytes(1 << 24))) * members] * copies, object),
        compression_type=method,
    )


def long_ngrams(g):
    pads = {"separator": "", "left_pad": "", "right_pad": "", "pad_width": -1, "preserve_short_sequences": False}
    return g.op("StringNGrams", text(g, 1), ints(g, 0, 1), ngram_widths=(10**4,), **pads)[0]


def sentences(g):
    """Twelve million words."""
    return g.op("BroadcastTo", g.const(b"a " * 10**4, object), ints(g, 1200))


def parsed(g, records, keys, width):
    kinds = {"num_sparse": 0, "sparse_types": (), "ragged_value_types": (), "ragged_split_types": ()}
    empty, none = g.op("BroadcastTo", g.const(b"", object), ints(g, records)), g.const([], object)
    names, defaults = g.const([b"%d" % key for key in range(keys)], object), [g.op("Fill", ints(g, width), g.const(1))]
    shapes = (shape_attr([width]),) * keys
    found = g.op("ParseExampleV2", empty, none, none, names, none, defaults * keys, dense_shapes=shapes, **kinds)
    return found if keys == 1 else found[0]


def looked_up(g):
    kinds = {"key_dtype": element(np.int32), "value_dtype": element(np.float32), "value_shape": shape_attr([10**4])}
    keys, default = (g.op("Fill", ints(g, 10**4), g.const(1, dtype)) for dtype in (np.int32, np.float32))
    return g.op("LookupTableFindV2", g.op("MutableHashTableOfTensorsV2", **kinds), keys, default)


def sampled(g, op_type, **attrs):
    return g.op(op_type, g.const([[1]], np.int64), num_true=1, num_sampled=1, unique=False, range_max=10**9, **attrs)[0]


GRAPHS = {
    "counted": ("allocation_bytes", lambda g: sampled(g, "LearnedUnigramCandidateSampler")),
    "reserved": (
        "constant_bytes",
        lambda g: sampled(g, "FixedUnigramCandidateSampler", num_reserved_ids=10**9 - 1, unigrams=(1.0,)),
    ),
    "defaults": ("allocation_bytes", lambda g: parsed(g, 10**4, 1, 10**4)),
    "features": ("allocation_bytes", lambda g: parsed(g, 10**6, 30, 1)),
    "looked_up": ("allocation_bytes", looked_up),
    "letters": ("allocation_bytes", lambda g: g.op("StringSplit", sentences(g), g.const(b"", object))[1]),
    "delimited": ("allocation_bytes", lambda g: g.op("StringSplit", sentences(g), g.const(b" ", object))[1]),
    "words": ("allocation_bytes", lambda g: g.op("StringSplitV2", sentences(g), g.const(b"", object))[1]),
    "separated": ("allocation_bytes", lambda g: g.op("StringSplitV2", sentences(g), g.const(b" ", object))[1]),
    "decoded": ("allocation_bytes", lambda g: g.op("UnicodeDecode", text(g, 70), input_encoding="UTF-8")[1]),
    "joined": ("allocation_bytes", doubling_text),
    "copied": ("allocation_bytes", lambda g: g.op("StringUpper", text(g, 10**5))),
    "replaced": (
        "allocation_bytes",
        lambda g: g.op("RegexReplace", g.const(b"a" * 10**4, object), g.const(b"a", object), text(g)),
    ),
    "ngrams": ("allocation_bytes", long_ngrams),
    "zstandard": ("allocation_bytes", lambda g: decompressed(g, "ZSTD", cramjam.zstd.compress, 1, 1000)),
    "inflating": ("allocation_bytes", lambda g: decompressed(g, "GZIP", gzip.compress, 200, 1)),
    "factors": (
        "allocation_bytes",
        lambda g: g.op(
            "Qr", g.op("Fill", g.op("Minimum", fed_size(g), ints(g, 10**5, 1)), g.const(1)), full_matrices=True
        )[0],
    ),
    "repeating": ("constant_bytes", repeating_constant),
    "splat": ("allocation_bytes", lambda g: g.op("Cumsum", repeating_constant(g, [1]), g.const(0, np.int32))),
    "inflated": ("allocation_bytes", lambda g: g.op("Tile", repeating_constant(g, size=10**7), ints(g, 50))),
    "doubling": ("allocation_bytes", doubling_constant),
    "padded": ("allocation_bytes", lambda g: g.op("Pad", g.const([[1]]), ints(g, [0, 10**5], [0, 10**5]))),
    "filled": (
        "allocation_bytes",
        lambda g: g.op("Cumsum", g.op("Fill", fed_size(g), g.const(1)), g.const(0, np.int32)),
    ),
    "window": (
        "allocation_bytes",
        lambda g: g.op(
            "MaxPool", g.placeholder("x", [1, 2, 2, 1]), ksize=(1, 2**30, 2**30, 1), strides=(1,) * 4, padding="SAME"
        ),
    ),
    "listed": ("allocation_bytes", long_list),
    "transform": ("constant_bytes", lambda g: g.op("RFFT", g.placeholder("x", [None]), ints(g, 10**9 + 7))),
    "calls": ("nodes", lambda g: nested(g, 60, lambda f, inner, x: once(f, inner, once(f, inner, x)))),
    "branches": ("nodes", lambda g: nested(g, 60, either)),
    "deep": ("nesting", lambda g: nested(g, 3000, once)),
}


def graph_of(build):
    g = Graph()
    g.op("Identity", build(g), name="y")
    return g.proto


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_each_bomb_is_refused_by_name(tmp_path, target):
    files = {f"{name}.pb": (limit, graph_of(build).SerializeToString()) for name, (limit, build) in GRAPHS.items()}
    files["zipped.pb"] = "constant_bytes", gzip.compress(bytes(1 << 24)) * 1000
    files["brackets.mlir"] = "nesting", b"module attributes {a = " + b"[" * 10**5
    for name, (_, content) in files.items():
        (tmp_path / name).write_bytes(content[: 1 << 20] if name.startswith("zip") else content)
    with open(tmp_path / "large.pb", "wb") as sparse:
        sparse.truncate(5 << 30)
    wanted = {name: limit for name, (limit, _) in files.items()} | {"large.pb": "file_bytes"}
    command = [sys.executable, "-c", CAPPED, target, *wanted]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "GRAPHKILN_LIMITS": "allocation_bytes=256MiB"}
    messages = json.loads(
        subprocess.run(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, check=True).stdout
    )
    found = {name: text.partition("past the limit ")[2].partition("=")[0] or text for name, text in messages.items()}
    assert found == wanted


@pytest.fixture
def restored():
    before = gk.get_limits()
    yield
    gk.set_limits(**dataclasses.asdict(before))


def test_a_caller_can_raise_a_limit(restored):
    deep = graph_of(lambda g: nested(g, 150, once))
    with pytest.raises(gk.errors.ResourceExhaustedError, match=r"set_limits\(nesting=\.\.\.\)"):
        gk.compile(deep, outputs=["y"])
    assert gk.set_limits(nesting=200).nesting == 100
    assert gk.compile(deep, outputs=["y"])(2.0) == -2


@pytest.mark.long
@pytest.mark.parametrize(("nesting", "target"), [(100, "cpu"), (100, "reference"), (200, "cpu")])
def test_branches_may_be_as_deep_as_the_limit_says(restored, nesting, target):
    def if_negative(f, inner, x):
        negative = f.op("Less", x, f.const(0))
        return f.op("If", negative, [x], then_branch=inner, else_branch=FunctionRef("f0"), Tout=(x.dtype,))

    gk.set_limits(nesting=nesting)
    frames = sys.getrecursionlimit()
    model = gk.compile(graph_of(lambda g: nested(g, nesting - 1, if_negative)), outputs=["y"], target=target)
    assert model(-2.0) == 2
    assert model.ir("prim").count("prim.case") == nesting - 1
    assert sys.getrecursionlimit() == frames


def test_large_inputs_earn_a_larger_allocation(restored):
    gk.set_limits(allocation_bytes=1000)
    model = gk.compile(graph_of(lambda g: g.op("Tile", g.placeholder("x", [None]), g.placeholder("n", [1], np.int32))))
    assert model(x=np.ones(10**4), n=[60]).shape == (600_000,)
    with pytest.raises(gk.errors.ResourceExhaustedError, match="allocation_bytes=1,000"):
        model(x=np.ones(10**4), n=[70])


def test_every_command_takes_limits(tmp_path):
    (path := tmp_path / "m.pb").write_bytes(graph_of(lambda g: nested(g, 3, once)).SerializeToString())
    for command in ("inspect", "translate", "run"):
        result = CliRunner().invoke(main, [command, str(path), "--limit", "nodes=3"])
        assert result.exit_code == 1 and "past the limit nodes=3" in result.stderr
    assert gk.get_limits() == gk.Limits()
    assert CliRunner().invoke(main, ["inspect", str(path), "--limit", "knots=3"]).exit_code == 2


def test_limits_are_read_as_people_write_them():
    text = " Nodes = 1.5M; allocation-bytes=16 GiB,file_bytes=2e3,nesting=1_000,"
    assert parse_limits(text) == {"nodes": 1_500_000, "allocation_bytes": 16 << 30, "file_bytes": 2000, "nesting": 1000}
    for wrong in ("nodes", "nodes=-1", "nodes=0", "nodes=many"):
        with pytest.raises(gk.errors.InvalidArgumentError, match="must be a positive number"):
            parse_limits(wrong)
