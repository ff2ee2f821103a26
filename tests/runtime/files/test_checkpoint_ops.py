"""What the save ops write, the restore ops read; and the shapes that are inferred for ops on files and queues."""

import numpy as np
import pytest

import graphkiln as gk
from support.graph_builder import Graph, element, shape_attr


def text(g, value):
    return g.const(np.char.encode(value).astype(object), object)


def restoring(g, prefix, spec, dtype, **options):
    return g.op("RestoreV2", text(g, prefix), text(g, ["v"]), text(g, [spec]), dtypes=(element(dtype),), **options)


@pytest.mark.parametrize("op_type", ["SaveV2", "SaveSlices"])
@pytest.mark.parametrize("dtype", [np.float16, np.int64, np.complex64, bool, object])
def test_any_slice_is_read_out_of_any_partition(tmp_path, op_type, dtype):
    rng, g, prefix = np.random.default_rng(len(op_type) + np.dtype(dtype).num), Graph(), str(tmp_path / "saved")
    numbers = rng.integers(0, 4, (9, 2))
    whole = (
        np.array([b"", b"\0", b"\xffa\0", b"x" * 130], object)[numbers] if dtype is object else numbers.astype(dtype)
    )
    cut, start = rng.integers(1, 6, 2)
    specs, parts = [f"9 2 0,{cut}:-", f"9 2 {cut},{9 - cut}:-"], [g.const(x, dtype) for x in np.split(whole, [cut])]
    save = g.op(op_type, text(g, prefix), text(g, ["v", "v"]), text(g, specs), parts)
    reads = [restoring(g, prefix, spec, dtype) for spec in ("", f"9 2 {start},4:1,1")]
    with gk.Session(g.proto, target="reference", allow_write=tmp_path) as session:
        session.run(save)
        for found, expected in zip(session.run(reads), [whole, whole[start : start + 4, 1:]]):
            np.testing.assert_array_equal(found, expected, strict=True)
        largest = max(tmp_path.iterdir(), key=lambda file: (".data" in file.name, file.stat().st_size))
        largest.write_bytes(bytes([(data := largest.read_bytes())[0] ^ 1]) + data[1:])
        with pytest.raises(gk.errors.DataLossError, match="RestoreV2"):
            session.run(reads)


def test_a_save_that_fails_leaves_the_old_checkpoint(tmp_path):
    g, prefix = Graph(), str(tmp_path / "saved")
    good = g.op("SaveV2", text(g, prefix), text(g, ["v"]), text(g, [""]), [g.const(1)])
    bad = g.op("SaveV2", text(g, prefix), text(g, ["v", "v"]), text(g, ["", ""]), [g.const(2)] * 2)
    read = restoring(g, prefix, "", np.float32)
    with gk.Session(g.proto, allow_write=tmp_path) as session:
        session.run(good)
        with pytest.raises(gk.errors.InvalidArgumentError, match="duplicate key"):
            session.run(bad)
        assert (session.run(read), len(list(tmp_path.iterdir()))) == (1, 2)


def test_shapes_are_inferred():
    g, types = Graph(), {"component_types": (element(np.float32),)}
    queue, count = g.op("PaddingFIFOQueueV2", shapes=(shape_attr([None, 3]),), **types), g.const(4, np.int32)
    expected = {
        g.op("QueueDequeueV2", queue, **types): "?x3xf32",
        g.op("QueueDequeueManyV2", queue, count, **types): "4x?x3xf32",
        g.op("QueueDequeueUpToV2", queue, count, **types): "?x?x3xf32",
        g.op("QueueSizeV2", queue): "i32",
        restoring(g, "saved", "9 2 1,4:-", np.float32): "4x2xf32",
        restoring(g, "saved", "", np.float32): "*xf32",
        g.op("MatchingFiles", text(g, "*")): "?x!tf_type.string",
        g.op("HistogramSummary", text(g, "tag"), g.const([1])): "!tf_type.string",
    }
    found = gk.import_graphdef(g.proto, output_names=[tensor.name for tensor in expected])
    assert f"-> ({', '.join(f'tensor<{type_}>' for type_ in expected.values())})" in found
