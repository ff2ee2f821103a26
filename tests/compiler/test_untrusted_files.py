"""What a stranger's file could try, besides asking for too much at once: see test_limits.py for that."""

import io
import struct
import zlib

import numpy as np
import pytest

import graphkiln as gk
from graphkiln._formats import sorted_table
from graphkiln._formats.checksums import masked_crc
from graphkiln._formats.schema import message_class, varint
from graphkiln.dialects.tf.slice_specs import Slice
from graphkiln.frontend.tensorflow.checkpoint import Checkpoint
from graphkiln.ir import limits
from graphkiln.ir.text.parser import parse_module
from graphkiln.runtime.files.checkpoints.writing import write_checkpoint
from graphkiln.runtime.native.container import MAGIC, Container
from support.graph_builder import Graph, element, shape_attr

GREATEST = 2**63 - 1
WEIGHTS = np.arange(1000, dtype=np.float32)


def longs(g, *values):
    return g.const(values, np.int64)


WRAPPING = {
    "product": (
        lambda g, x, sizes: g.op("Slice", g.op("Reshape", x, sizes), longs(g, 10**9, 0), longs(g, 1, 4)),
        [2**62 + 1, 4],
    ),
    "sum": (
        lambda g, x, sizes: g.op("SplitV", x, sizes, g.const(0, np.int32), num_split=3)[2],
        [GREATEST, GREATEST, 6],
    ),
    "padding": (lambda g, x, sizes: g.op("Pad", x, sizes), [[GREATEST, GREATEST]]),
}


@pytest.mark.parametrize(("build", "sizes"), WRAPPING.values(), ids=WRAPPING)
def test_sizes_that_wrap_around_do_not_pass_for_small_ones(build, sizes):
    g = Graph()
    g.op("Identity", build(g, g.placeholder("x", [None]), g.placeholder("sizes", np.shape(sizes), np.int64)))
    with pytest.raises((gk.errors.InvalidArgumentError, gk.errors.ResourceExhaustedError)):
        gk.compile(g.proto)(x=[1, 2, 3, 4], sizes=sizes)


def test_the_largest_stride_is_right():
    g = Graph()
    g.op("StridedSlice", g.placeholder("x", [None]), *(g.placeholder(name, [1], np.int64) for name in "abc"))
    assert gk.compile(g.proto)(x=[1, 2, 3], a=[GREATEST], b=[~GREATEST], c=[~GREATEST]).tolist() == [3]


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_arithmetic_on_a_size_wraps_around_and_takes_no_time(target):
    g, wanted = Graph(), 3
    size = g.op("Size", g.placeholder("x", [None]), out_type=element(np.int64))
    for _ in range(40):
        size = g.op("Mul", size, g.op("AddV2", size, g.const(2, np.int64)))
        wanted = wanted * (wanted + 2) % 2**64
    assert int(gk.compile(g.proto, target=target)([1, 2, 3])) % 2**64 == wanted


def saved_model(folder):
    """Its variable is `WEIGHTS`."""
    g = Graph()
    variable = g.ref_variable("v", WEIGHTS * 0)
    names = g.const(b"", object, name="file"), g.const([b"v"], object), g.const([b""], object)
    g.op("Assign", variable, g.op("RestoreV2", *names, dtypes=(variable.dtype,)), name="restore")
    g.op("Identity", variable, name="y")
    saved = message_class("SavedModel")(saved_model_schema_version=1)
    saver = {"filename_tensor_name": "file:0", "restore_op_name": "restore"}
    saved.meta_graphs.add(meta_info_def={"tags": ["serve"]}, graph_def=g.proto, saver_def=saver)
    (folder / "variables").mkdir(parents=True)
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    write_checkpoint(str(folder / "variables" / "variables"), {"v": WEIGHTS})
    return folder


def link_out(path, store):
    store.mkdir(exist_ok=True)
    path.symlink_to(path.rename(store / path.name))


@pytest.mark.parametrize("part", ["variables", "variables/variables.index", "variables/variables.data-00000-of-00001"])
def test_a_checkpoint_outside_the_folder_must_be_allowed(tmp_path, monkeypatch, part):
    monkeypatch.setenv("GRAPHKILN_CACHE_MIB", "10")
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", str(tmp_path / "cache"))
    model = saved_model(tmp_path / "model")
    link_out(model / part, tmp_path / "store")
    np.testing.assert_array_equal(gk.compile(model, outputs=["y"], allow_read=tmp_path / "store")(), WEIGHTS)
    np.testing.assert_array_equal(gk.Session(model, allow_read=tmp_path / "store").run("y:0"), WEIGHTS)
    with pytest.raises(gk.errors.PermissionDeniedError, match="allow_read"):
        gk.compile(model, outputs=["y"])
    link_out(model / "saved_model.pb", tmp_path / "store")  # as in a download cache
    np.testing.assert_array_equal(gk.compile(model, outputs=["y"])(), WEIGHTS)


def text_of_stored(times):
    constant = f'#gk.stored<"w.bin", 0, 0x{zlib.crc32(WEIGHTS):08x}> : tensor<1000xf32>'
    lines = (f'%c{i} = "tf.Const"() {{value = {constant}}} : () -> tensor<1000xf32>\n' for i in range(times))
    return f"func.func @main() -> tensor<1000xf32> {{\n{''.join(lines)}return %c0 : tensor<1000xf32>\n}}"


def test_a_file_of_constants_is_beside_the_text_and_counts_once(tmp_path, monkeypatch):
    monkeypatch.setenv(limits.SETTING, "constant_bytes=10k")
    (folder := tmp_path / "model").mkdir()
    WEIGHTS.tofile(folder / "w.bin")
    (folder / "few.mlir").write_text(text_of_stored(2))
    (folder / "many.mlir").write_text(text_of_stored(10))
    np.testing.assert_array_equal(gk.compile(folder / "few.mlir", target="reference")(), WEIGHTS)
    with pytest.raises(gk.errors.ResourceExhaustedError, match="constant_bytes"):
        gk.compile(folder / "many.mlir")
    link_out(folder / "w.bin", tmp_path)
    with pytest.raises(gk.errors.InvalidArgumentError, match="must be in the text's folder"):
        gk.compile(folder / "few.mlir")


def test_a_checkpoint_cannot_be_restored_over_and_over(tmp_path, monkeypatch):
    monkeypatch.setenv(limits.SETTING, "constant_bytes=5k")
    write_checkpoint(prefix := str(tmp_path / "c"), {"v": WEIGHTS})
    with limits.compiling():
        checkpoint = Checkpoint(prefix)
        assert [limits.is_inflated(checkpoint.read(b"v")) for _ in range(3)] == [False, False, True]
        with pytest.raises(gk.errors.ResourceExhaustedError, match="constant_bytes"):
            checkpoint.read(b"v")


@pytest.mark.parametrize(
    ("size", "pieces", "error"),
    [
        (2000, [(0, 1000), (0, 1000)], gk.errors.DataLossError),
        (2000, [(0, 1000), (500, 1000)], gk.errors.DataLossError),
        (2000, [(0, 1000), (1500, 1000)], gk.errors.DataLossError),
        (500, [(0, 500)], gk.errors.DataLossError),
        (-1, [(0, 1000)], gk.errors.DataLossError),
        (10**12, [(0, 1000)], gk.errors.ResourceExhaustedError),
    ],
)
def test_slices_must_cover_their_tensor_once(tmp_path, size, pieces, error):
    write_checkpoint(prefix := str(tmp_path / "c"), {"v": WEIGHTS})
    entries = sorted_table.read_table((tmp_path / "c.index").read_bytes())
    whole = message_class("BundleEntryProto")(dtype=1, shape={"dim": [{"size": size}]})
    for extent in pieces:
        (piece := Slice((size,), (extent,))).to_proto(whole.slices.add())
        entries[piece.key(b"s")] = entries[b"v"]
    with open(tmp_path / "c.index", "wb") as stream:
        sorted_table.write_table(stream, entries | {b"s": whole.SerializeToString()})
    with pytest.raises(error):
        Checkpoint(prefix).read(b"s")


def table_of(block, compression=0, times=1):
    def sealed(content, kind):
        return content + struct.pack("<BI", kind, masked_crc(content + bytes([kind])))

    handle = b"\0" + varint(len(block))
    index = (b"\0\1" + varint(len(handle)) + b"k" + handle) * times + bytes(4)
    footer = b"\0\0" + varint(len(block) + 5) + varint(len(index))
    return sealed(block, compression) + sealed(index, 0) + footer.ljust(40, b"\0") + sorted_table.TABLE_MAGIC


def test_an_index_cannot_grow_without_bound():
    assert sorted_table.read_table(table_of(b"\0\1\1kv" + bytes(4))) == {b"k": b"v"}
    with pytest.raises(ValueError, match="overlap"):
        sorted_table.read_table(table_of(b"\0\1\1kv" + bytes(4), times=2))
    with pytest.raises(ValueError, match="claims more"):
        sorted_table.read_table(table_of(varint(2**32 - 1) + b"\0a", compression=1))
    with pytest.raises(ValueError, match="share too much"):
        sorted_table.read_table(table_of(b"".join(varint(n) + b"\1\0k" for n in range(10_000)) + bytes(4)))


def doubling(first, step, use):
    aliases = [f"#a0 = {first}", *(f"#a{n + 1} = {step.replace('$', f'#a{n}')}" for n in range(60))]
    return "\n".join(aliases) + f"\nfunc.func @main() {{\n{use}\nreturn\n}}"


def test_aliases_cannot_double_for_ever(monkeypatch):
    monkeypatch.setenv(limits.SETTING, "nodes=1000")
    located = '"tf.NoOp"() : () -> () loc(#a60)'
    assert parse_module(doubling('loc("n")', "loc(fused[$, $])", located)).main.body.first.location.node == "n"
    assert parse_module(doubling("loc(#a60)", "loc(fused[$, $])", located)).main.body.first.location.node == ""
    with pytest.raises(gk.errors.ResourceExhaustedError, match="nodes"):
        parse_module(doubling("[1]", "[$, $]", ""))
    with pytest.raises(gk.errors.ResourceExhaustedError, match="intricate"):
        parse_module(doubling("#gk.dim<s0 + 1>", "#gk.dim<$ * $>", ""))
    with pytest.raises(gk.errors.InvalidArgumentError, match="64 bits"):
        parse_module(doubling("#gk.dim<3>", "#gk.dim<$ * $>", ""))


@pytest.mark.parametrize(
    "type_", ["tensor<?x?xf32, #gk.dims<[s0, s0]>>", "!gk.list<3, tensor<f32>>", "tensor<!gk.box>"]
)
def test_text_with_our_own_types_must_be_trusted(type_):
    with pytest.raises(gk.errors.PermissionDeniedError, match="GRAPHKILN_TRUST_IR"):
        gk.compile(f"func.func @main() {{\nreturn\n}}\nfunc.func @init(%a: {type_}) {{\nreturn\n}}".encode())


def test_the_values_of_an_artifact_cannot_share_bytes():
    text, data = b'{"a": ["tuple", ["bytes", 0, 64], ["bytes", 0, 64]]}', bytes(64)
    header = MAGIC + struct.pack("<BQQII", 1, len(text), len(data), zlib.crc32(text), zlib.crc32(data))
    with pytest.raises(gk.errors.DataLossError, match="overlap"):
        Container.read(io.BytesIO(header + text + data), "m.kiln").data("a")


def test_compiling_an_artifact_never_decodes_its_code(monkeypatch):
    g = Graph()
    g.op("Neg", g.placeholder("x", []))
    gk.compile(g.proto).save(saved := io.BytesIO())
    monkeypatch.setattr(Container, "code", lambda *_: 1 / 0)
    assert gk.compile(saved.getvalue())(2) == -2
    with pytest.raises(ZeroDivisionError):
        gk.load(saved.getvalue())


def test_a_timeout_ends_a_dataset_that_gives_nothing():
    g, elements = Graph(), {"output_types": (element(np.int64),), "output_shapes": (shape_attr([]),)}
    numbers = g.op("RangeDataset", *(g.const(n, np.int64) for n in (0, GREATEST, 1)), **elements)
    g.op("DatasetToSingleElement", g.op("SkipDataset", numbers, g.const(2**62, np.int64), **elements), **elements)
    with pytest.raises(gk.errors.DeadlineExceededError):
        gk.compile(g.proto, target="reference").run(timeout=0.05)


def test_an_assertion_shows_the_start_of_a_huge_constant():
    g = Graph()
    text = g.const(b"a", object)
    g.proto.node[-1].attr["value"].tensor.tensor_shape.dim.add(size=2**40)
    g.op("Identity", g.const(0), after=[g.op("Assert", g.placeholder("holds", [], bool), [text], summarize=2)])
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"\[a a\.\.\.\]"):
        gk.compile(g.proto, target="reference")(False)


def test_a_huge_dilation_reads_only_padding():
    g = Graph()
    options = {"strides": (1, 1, 1, 1), "dilations": (1, 2**30, 2**30, 1), "padding": "SAME"}
    g.op("Conv2D", g.placeholder("x", [1, 1, 2, 1]), g.const(np.arange(9).reshape(3, 3, 1, 1)), **options)
    assert gk.compile(g.proto, target="reference")([[[[1], [2]]]]).ravel().tolist() == [4, 8]


def test_a_filter_of_absurd_depth_is_refused_before_code_is_made():
    g = Graph()
    filters = g.op("Fill", longs(g, 2, 2, 2**40, 3), g.const(1))
    g.op("Conv2D", g.placeholder("x", [None] * 4), filters, strides=(1, 1, 1, 1), padding="SAME")
    with pytest.raises(gk.errors.ResourceExhaustedError, match="past the limit"):
        gk.compile(g.proto)


def test_a_shape_cannot_have_a_thousand_axes():
    g = Graph()
    g.op("Reshape", g.placeholder("x", [None]), g.placeholder("sizes", [1000], np.int32))
    with pytest.raises(gk.errors.UnimplementedError, match="at most 32 axes"):
        gk.compile(g.proto)


def test_strings_cannot_be_multiplied():
    g = Graph()
    g.op("Einsum", [g.placeholder("x", [2, 2], object)] * 2, equation="ab,bc->ac")
    with pytest.raises(gk.errors.InvalidArgumentError, match="does not take elements"):
        gk.compile(g.proto)


def test_an_attribute_of_another_op_is_ignored():
    g = Graph()
    g.op("Identity", g.batch([g.placeholder("x", [None])], f=g.function("f", [], lambda f: f.const(0)))[0])
    assert gk.compile(g.proto, target="reference")([1, 2]).tolist() == [1, 2]


def test_an_attribute_of_a_sibling_op_changes_nothing():
    g = Graph()
    rest = (g.const(value, np.int32) for value in ([0, 1], -1, -1))
    g.op("MatrixDiagV2", g.const([[1, 2], [3, 4]]), *rest, g.const(0), align="RIGHT_RIGHT")
    assert gk.compile(g.proto, target="reference")().tolist() == [[3, 1], [0, 4]]


def test_an_attribute_named_like_one_of_ours_is_ignored():
    g = Graph()
    g.op("Neg", g.placeholder("x", []), binds=np.arange(3), handler="specialize", value=np.arange(3))
    for source in (g.proto, gk.convert_graph_def(g.proto)):
        assert gk.compile(source, target="reference")(2) == -2
