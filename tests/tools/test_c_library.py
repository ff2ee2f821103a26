"""`graphkiln compile --emit object`, linked with `cc` and run with no Python."""

import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln.tools.cli import main
from support import gpu_models
from support.c_programs import link, run_in_c, toolchain
from support.graph_builder import Graph, endless_loop

MODELS = {
    "resnet": lambda: gpu_models.resnet(batch=2, size=48, width=16, blocks=(1,), classes=10),
    "bert": lambda: gpu_models.bert(length=24, width=64, heads=2, depth=1, vocabulary=50),
    "lstm": gpu_models.lstm,
}


def emit(folder, graph, *flags, name="model.o", status=0):
    (folder / "m.pb").write_bytes(getattr(graph, "proto", graph).SerializeToString())
    arguments = ["compile", str(folder / "m.pb"), "-o", str(folder / name), *flags]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def lookup(name="rows"):
    g = Graph()
    ids = g.placeholder("ids", [None, 2], np.int32)
    g.op("GatherV2", g.const(np.arange(12).reshape(4, 3)), ids, g.const(0, np.int32), name=name)
    return g


@pytest.mark.parametrize(("name", "arch"), [("lstm", None), ("bert", "baseline"), *((n, "aarch64") for n in MODELS)])
def test_a_c_program_gets_the_same_answer(tmp_path, name, arch):
    toolchain(arch)
    graph, feeds = MODELS[name]()
    emit(tmp_path, graph, "--input", ",".join(feeds), "--output", "out", *(["--arch", arch] if arch else []))
    (want,) = gk.compile(graph, outputs=["out"], target="reference").run(feeds)
    for (got,) in run_in_c(tmp_path, [list(feeds.values())] * 2, [np.float32], arch):
        np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


def test_unknown_extents_and_errors_with_nothing_leaked(tmp_path):
    emit(tmp_path, lookup("100%s*/"))
    calls = [
        np.int32([[3, 0]]),
        np.int32([[1, 9]]),
        np.ones((2, 3), np.int32),
        np.int32([1]),
        np.ones((5000, 2), np.int32),
    ]
    one, outside, wide, flat, many = run_in_c(
        tmp_path, [[x] for x in calls], [np.float32], flags=["-fsanitize=address"]
    )
    assert one[0].tolist() == [[[9, 10, 11], [0, 1, 2]]]
    assert many[0].shape == (5000, 2, 3) and (many[0] == [3, 4, 5]).all()
    with pytest.raises(gk.errors.InvalidArgumentError) as in_python:
        gk.compile(lookup("100%s*/").proto)(calls[1])
    assert outside == (3, in_python.value.message)
    assert wide == (3, "the input 'ids:0' must have the shape [?,2], got [2,3]")
    assert flat == (3, "the input 'ids:0' must have the shape [?,2], got a rank of 1")


def test_two_models_share_a_program_and_a_loop_can_be_cancelled(tmp_path):
    emit(tmp_path, lookup(), name="2 rows.o")
    emit(tmp_path, endless_loop(), "--name", "endless")
    source = """
    #define _DEFAULT_SOURCE
    #include <signal.h>
    #include <unistd.h>
    #include "2 rows.h"
    #include "model.h"
    static endless_context *looping;
    static void stop(int signal) { (void)signal; endless_cancel(looping); }
    int main(void) {
        int32_t ids[] = {2, 1};
        graphkiln_tensor in = {ids, 2, {1, 2}}, start = {ids, 0, {0}}, out;
        model_2_rows_context *rows = model_2_rows_create(0);
        if (model_2_rows_run(rows, &in, &out) || ((const float *)out.data)[0] != 6) return 1;
        looping = endless_create(1);
        signal(SIGALRM, stop);
        ualarm(10000, 10000);
        return endless_run(looping, &start, &out) == 1 ? 0 : 2;
    }
    """
    subprocess.run(link(tmp_path, source, ["2 rows.o", "model.o"]), check=True, timeout=60)


@pytest.mark.long
def test_an_output_can_be_the_next_input(tmp_path):
    """One result keeps its buffer's size, and the other outgrows it."""
    g = Graph()
    state, history, axis = g.placeholder("state", [None]), g.placeholder("history", [None]), g.const([0], np.int32)
    g.op("ReverseV2", state, axis, name="reversed")
    g.op("Tile", history, g.const([2], np.int32), name="doubled")
    emit(tmp_path, g, "--input", "state,history", "--output", "reversed,doubled")
    source = """
    #include "model.h"
    int main(void) {
        float counting[1000], pair[] = {3, 4};
        for (int i = 0; i < 1000; i++) counting[i] = i;
        graphkiln_tensor tensors[] = {{counting, 1, {1000}}, {pair, 1, {2}}};
        model_context *context = model_create(1);
        for (int step = 0; step < 10; step++) if (model_run(context, tensors, tensors)) return 1;
        const float *state = tensors[0].data, *history = tensors[1].data;
        if (tensors[1].shape[0] != 2048) return 2;
        for (int i = 0; i < 1000; i++) if (state[i] != i || history[2 * i + 1] != 4) return 3;
        model_destroy(context);
        return 0;
    }
    """
    subprocess.run(link(tmp_path, source, ["model.o"], flags=["-fsanitize=address"]), check=True, timeout=60)


def test_an_avx2_object_has_no_wider_instruction_and_is_the_same_each_time(tmp_path):
    graph, _ = MODELS["lstm"]()
    emit(tmp_path, graph, "--arch", "avx2", name="a.s")
    assert "%ymm" in (text := (tmp_path / "a.s").read_text()) and "%zmm" not in text
    for name in ("a.o", "b.o"):
        emit(tmp_path, graph, "--arch", "avx2", "--name", "net", name=name)
    assert (tmp_path / "a.o").read_bytes() == (tmp_path / "b.o").read_bytes()


def test_what_needs_python_is_named(tmp_path):
    g = Graph()
    g.op("Cholesky", g.placeholder("x", [2, 2]), name="factor")
    assert "these need Python: node 'factor' (Cholesky)" in emit(tmp_path, g, status=1)
    assert "'x:0' has an unknown rank" in emit(tmp_path, g, "--shape", "x=*", status=1)
    assert "a processor is one of" in emit(tmp_path, g, "--arch", "z80", status=1)
    assert "name must be a letter" in emit(tmp_path, g, "--name", "a-b", status=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.pb"]


def test_a_header_that_the_user_wrote_is_kept(tmp_path):
    (tmp_path / "model.h").write_text("int mine;")
    assert "would be lost" in emit(tmp_path, lookup(), status=2)
    assert (tmp_path / "model.h").read_text() == "int mine;"
