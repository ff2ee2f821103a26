"""The disk cache of compiled models."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkiln as gk
from graphkiln._formats import drafts
from graphkiln._formats.drafts import replacing
from graphkiln.ir.types import F32
from support.graph_builder import Graph

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GRAPHKILN_CACHE_MIB")
    return tmp_path / "cache"


def dense(weight=1.0, width=2):
    g = Graph()
    g.op("MatMul", g.placeholder("x", [None, 3]), g.const(weight + np.arange(3 * width).reshape(3, -1)), name="y")
    return g.proto.SerializeToString()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.pb").write_bytes(dense())
    return tmp_path / "model.pb"


def load(source, **options):
    """The model, and whether it came from the cache."""
    stages = []
    return gk.compile(source, progress=stages.append, **options), not stages


def test_a_hit_behaves_like_the_model_that_was_compiled(cache, path):
    (cold, was_hit), (warm, is_hit) = load(path), load(path)
    assert (was_hit, is_hit) == (False, True)
    assert (warm.inputs, warm.outputs) == (cold.inputs, cold.outputs)
    for rows in (X, X[:1]):
        np.testing.assert_array_equal(warm(rows), rows @ (1 + np.arange(6).reshape(3, 2)))
    assert [warm.ir(stage) for stage in ("tf", "loop")] == [cold.ir(stage) for stage in ("tf", "loop")]


def test_a_large_entry_gets_its_checksum_after_its_data(cache):
    source = dense(width=400_000)
    (cold, _), (warm, is_hit) = load(source), load(source)
    assert is_hit
    np.testing.assert_array_equal(warm(X), cold(X))


def test_a_hit_imports_no_compiler(cache, path):
    load(path)
    script = (
        "import sys, graphkiln; print(graphkiln.compile(sys.argv[1])([[1.0, 0, 0]]).tolist());"
        "print([m for m in sys.modules if m.startswith(('lark', 'google.protobuf', 'graphkiln.passes'))]);"
        "assert sys.platform != 'linux' or 'llvmlite.binding' not in sys.modules"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split("\n")[:2] == [
        "[[1.0, 2.0]]",
        "[]",
    ]


def test_checks_and_host_calls_survive(cache):
    g = Graph()
    words = g.op(
        "GatherV2",
        g.const([b"a", b"\xff"], object),
        g.placeholder("i", [None], np.int32),
        g.const(0, np.int32),
        name="pick",
    )
    inverse = g.op("MatrixInverse", g.placeholder("m", [1, 1]))
    source, outputs = g.proto.SerializeToString(), [words.name, inverse.name]
    load(source, outputs=outputs)
    model, is_hit = load(source, outputs=outputs)
    assert is_hit
    assert [result.tolist() for result in model.run({"i": [1, 0], "m": [[4.0]]})] == [[b"\xff", b"a"], [[0.25]]]
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"pick.*indices\[1\] = 5 is not in \[0, 2\)"):
        model.run({"i": [1, 5], "m": [[4.0]]})


def test_the_key_is_the_content_and_not_the_name_or_the_time(cache, path):
    load(path)
    assert load(path.read_bytes())[1]
    before = path.stat()
    path.write_bytes(dense(weight=2.0))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load(path)[0](X)[0].tolist() == [16, 19]


def test_options_and_settings_are_in_the_key(cache, path, monkeypatch):
    load(path)
    for options in (
        {"shapes": {"x": [2, 3]}},
        {"outputs": ["x"]},
        {"constants": {"x": X}},
        {"constants": {"x": X + 1}},
    ):
        assert [load(path, **options)[1] for _ in range(2)] == [False, True]
    monkeypatch.setenv("GRAPHKILN_CPU", "neon" if os.uname().machine in ("aarch64", "arm64") else "baseline")
    assert not load(path)[1]


def test_a_limit_holds_for_a_model_that_is_in_the_cache(cache, path):
    load(path)
    before = gk.set_limits(nodes=1)
    try:
        with pytest.raises(gk.errors.ResourceExhaustedError, match="nodes=1"):
            load(path)
    finally:
        gk.set_limits(nodes=before.nodes)
    assert load(path)[1]


def test_state_and_callbacks_are_never_cached(cache):
    g = Graph()
    handle = g.op("VarHandleOp", shared_name="v", dtype=F32, shape=gk.ir.PartialShape(()))
    start = g.op("AssignVariableOp", handle, g.op("RandomUniform", g.const([], np.int32), dtype=F32))
    drawn, doubled = g.read(handle), g.py_func(lambda x: 2 * x, [g.const(1)], [np.float32])
    source = g.proto.SerializeToString()
    gk.compile(source, outputs=[drawn.name], init=[start])
    gk.compile(source, outputs=[doubled.name], py_funcs=g.py_funcs)
    gk.compile(source, outputs=[drawn.name])
    assert not list(cache.glob("*"))


@pytest.mark.parametrize("place", [0, 9, 40, 0.5, -1, None])
def test_a_damaged_entry_is_compiled_again_and_replaced(cache, path, place):
    expected = load(path)[0](X)
    (entry,) = cache.iterdir()
    data = bytearray(entry.read_bytes())
    if place is None:
        del data[-100:]
    else:
        data[int(place * len(data)) if isinstance(place, float) else place] ^= 0x40
    entry.write_bytes(data)
    model, is_hit = load(path)
    assert not is_hit
    np.testing.assert_array_equal(model(X), expected)
    assert load(path)[1]


def test_a_folder_that_others_can_write_is_not_trusted(cache, path):
    load(path)
    assert cache.stat().st_mode & 0o777 == 0o700
    cache.chmod(0o777)
    assert not load(path)[1]


def test_a_folder_that_cannot_be_made_costs_only_the_cache(cache, path):
    cache.write_text("a file is in the way")
    assert [load(path)[0](X).shape for _ in range(2)] == [(2, 2)] * 2


def test_the_least_recently_used_entry_goes_first(cache, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_MIB", "1")
    first, second, third = (dense(weight, width=30_000) for weight in range(3))
    load(first)
    (cache / "notes.txt").write_text("not ours")
    load(second)
    for entry in cache.iterdir():
        os.utime(entry, (0, 0))
    assert load(first)[1]
    load(third)
    assert sum(entry.stat().st_size for entry in cache.iterdir()) <= 1 << 20
    assert [load(source)[1] for source in (first, third, second)] == [True, True, False]
    assert (cache / "notes.txt").exists()


def test_concurrent_writers_leave_one_good_entry(cache, path):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: gk.compile(path)(X).tolist(), range(4)))
    assert results == [results[0]] * 4
    assert len(list(cache.iterdir())) == 1
    assert load(path)[1]


def test_a_writer_removes_what_dead_writers_left_and_spares_live_ones(cache, path):
    cache.mkdir(0o700)
    with replacing(str(cache / "live")):
        (live,) = cache.iterdir()
        (cache / (".graphkiln-" + "0" * 12)).write_bytes(b"half")
        (cache / "tmp0.kiln-partial").write_bytes(b"half")
        load(path)
        assert [file for file in cache.iterdir() if file.suffix != ".kiln-cache"] == [live]
    assert load(path)[1]


def test_without_locks_a_draft_is_removed_after_an_hour(cache, path, monkeypatch):
    def no_locks(file, blocking):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(drafts, "_lock", no_locks)
    cache.mkdir(0o700)
    old, new = ([cache / f".graphkiln-{digit * 12}", cache / f"tmp{digit}.kiln-partial"] for digit in "01")
    for file in old + new:
        file.touch()
    for file in old:
        os.utime(file, (0, file.stat().st_mtime - 3700))
    load(path)
    assert [file.exists() for file in old + new] == [False, False, True, True]
    assert load(path)[1]


def test_a_bad_size_is_named(cache, path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_MIB", "2G")
    with pytest.raises(gk.errors.InvalidArgumentError, match="GRAPHKILN_CACHE_MIB must be a whole number"):
        gk.compile(path)


@pytest.mark.oracle
def test_a_saved_models_checkpoint_is_in_the_key(cache, tmp_path):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.w = tf.Variable(2.0)
    scale = tf.function(lambda x: x * module.w, input_signature=[tf.TensorSpec([None])])
    tf.saved_model.save(module, tmp_path / "saved", scale)
    assert [load(tmp_path / "saved")[1] for _ in range(2)] == [False, True]
    module.w.assign(3.0)
    tf.saved_model.save(module, tmp_path / "other", scale)
    for file in (tmp_path / "other" / "variables").iterdir():
        file.replace(tmp_path / "saved" / "variables" / file.name)
    assert gk.compile(tmp_path / "saved")([1.0]).tolist() == [3]


@pytest.mark.parametrize("mishap", ["signal.SIG_IGN", "signal.SIG_DFL"], ids=["full disk", "killed"])
def test_a_write_that_is_cut_short_leaves_no_entry(cache, path, mishap):
    """Past the limit on a file's size, a write fails, or the process dies if it does not ignore the signal."""
    script = f"""
import resource, signal, sys, graphkiln as gk
sys.dont_write_bytecode = True
signal.signal(signal.SIGXFSZ, {mishap})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
print(gk.compile({str(path)!r})([[1, 0, 0]]))
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    is_killed = mishap == "signal.SIG_DFL"
    assert (ran.returncode, ran.stdout) == ((-signal.SIGXFSZ, "") if is_killed else (0, "[[1. 2.]]\n"))
    assert [file.name.startswith(".graphkiln-") for file in cache.iterdir()] == [True] * is_killed
    assert [load(path)[1] for _ in range(2)] == [False, True]
