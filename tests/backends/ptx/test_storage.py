"""GPU models in .kiln files, pickles and the cache."""

import io
import pickle
import subprocess
import sys
import zlib
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln import errors
from graphkiln.backends.ptx.compile import GpuExecutable
from graphkiln.backends.ptx.loading import driver_of
from graphkiln.runtime.native.container import _HEADER
from graphkiln.tools.cli import main
from support import gpu_models
from support.graph_builder import Graph


def saved(model):
    model.save(content := io.BytesIO())
    return content.getvalue()


def is_revived(model):
    return not isinstance(model._executable, GpuExecutable)


def with_extents_from_data():
    """It has derived symbols, one that is read from the device, a check, weights and host calls."""
    g = Graph()
    ids = g.op("Unique", g.placeholder("ids", [None], np.int32))[0]
    rows = g.op("GatherV2", g.const([1.5, 2.5, 3.5]), ids, g.const(0, np.int32), name="pick")
    odd = g.op("StridedSlice", rows, *(g.const([n], np.int32) for n in (1, 0, 2)), end_mask=1)
    g.op("AsString", odd, precision=1, name="out")
    return g.proto


def test_a_pickle_keeps_the_plan(target):
    model = gk.compile(with_extents_from_data(), outputs=["out"], target=target, tf32=True)
    twice = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
    assert is_revived(twice) and twice.outputs == model.outputs
    assert [twice(ids).tolist() for ids in ([2, 2, 0, 1], [0, 2], [1])] == [[b"1.5"], [b"3.5"], []]
    with pytest.raises(errors.InvalidArgumentError, match=r"pick.*7"):
        twice([0, 7])


def test_loading_a_loop_imports_no_compiler(tmp_path):
    graph, feeds = gpu_models.lstm(batch=1, length=2, width=4)
    model = gk.compile(graph, outputs=["out"], target="ptx-sim")
    model.save(tmp_path / "m.kiln")
    script = f"""
import sys, graphkiln as gk
print(gk.load("m.kiln", target="ptx-sim")({feeds["x"].tolist()}).tolist())
print([name for name in sys.modules if name.startswith(("lark", "llvmlite", "graphkiln.passes"))])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert printed.splitlines() == [str(model.run(feeds)[0].tolist()), "[]"]


def test_a_file_that_is_made_with_no_gpu_serves_where_it_can(tmp_path, monkeypatch):
    g = Graph()
    w = g.read(g.resource_variable("w", np.eye(16) * 2))
    g.op("MatMul", g.placeholder("x", [16, 16]), w, name="y")
    source, path, x = tmp_path / "m.pb", tmp_path / "m.kiln", np.eye(16, dtype=np.float32)[::-1]
    source.write_bytes(g.proto.SerializeToString())
    flags = ["--arch", "sm_86", "--init", "w/init", "--output", "y", "-o", str(path)]
    assert CliRunner().invoke(main, ["compile", str(source), *flags]).exit_code == 0
    driver = driver_of("ptx-sim")
    usual = driver.device
    for card, options, is_used in [
        ({}, {}, True),
        ({"capability": 86, "shared_bytes": 64 << 10, "multiprocessors": 3}, {"arch": "sm_86"}, True),
        ({"capability": 80}, {}, False),
        ({}, {"arch": "sm_90"}, False),
        ({}, {"tf32": True}, False),
    ]:
        monkeypatch.setattr(driver, "device", replace(usual, **card))
        model = gk.load(path, target="ptx-sim", **options)
        assert (is_revived(model), model(x).tolist()) == (is_used, (2 * x).tolist())
    monkeypatch.setattr(driver, "device", replace(usual, shared_bytes=1024))
    monkeypatch.setattr("graphkiln._build.build_model", lambda *_, **__: "compiled again")
    assert gk.load(path, target="ptx-sim") == gk.load(path) == "compiled again"


def test_the_cache_tells_cards_apart(tmp_path, monkeypatch):
    monkeypatch.delenv("GRAPHKILN_CACHE_MIB")
    graph, feeds = gpu_models.layer_norm(np.float32, 2, 8)
    models = [gk.compile(graph.SerializeToString(), target="ptx-sim", cache=tmp_path) for _ in range(2)]
    np.testing.assert_array_equal(*(model.run(feeds) for model in models))
    monkeypatch.setattr(driver_of("ptx-sim"), "device", replace(driver_of("ptx-sim").device, multiprocessors=7))
    models.append(gk.compile(graph.SerializeToString(), target="ptx-sim", cache=tmp_path))
    assert list(map(is_revived, models)) == [False, True, False]


def test_a_written_variable_is_saved_with_its_value(target):
    g = Graph()
    total = g.resource_variable("total", np.zeros(2))
    g.read(total, name="y", after=[g.op("AssignAddVariableOp", total, g.placeholder("x", [2]))])
    model = gk.compile(g.proto, ["x"], ["y"], init=["total/init"], target=target)
    model([1, 2])
    assert gk.load(saved(model), target=target)([1, 2]).tolist() == [2, 4]


def test_a_forged_plan_names_only_its_own_records():
    content = saved(gk.compile(gpu_models.softmax(np.float32, 2, 4)[0], target="ptx-sim"))
    magic, version, size, data_size, _, checksum = _HEADER.unpack_from(content)
    for forged in (b'"plan.walk"', b'"plan.dataclass"', b'"plan.Symbol"', b'"plan.Ref"', b'"atom"', b'"list"'):
        text = content[_HEADER.size :][:size].replace(b'"plan.Plan"', forged).rstrip().ljust(size)
        header = _HEADER.pack(magic, version, size, data_size, zlib.crc32(text), checksum)
        with pytest.raises(errors.DataLossError, match="malformed"):
            gk.load(header + text + content[_HEADER.size + size :], target="ptx-sim")
