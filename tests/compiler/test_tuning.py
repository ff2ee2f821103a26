"""`tune=`. The models are compiled and run, but every time that decides anything is made up here."""

import pickle
import re

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln._tuning.bench import ModelBench
from graphkiln._tuning.search import Times
from graphkiln.dialects.loop.schedules.records import schedules_of
from graphkiln.ir.types import F32
from graphkiln.tools.cli import main
from support import artifacts
from support.graph_builder import Graph, endless_loop

X = np.random.default_rng(0).normal(size=(21, 3)).astype(np.float32)
Y = np.maximum(X @ artifacts.WEIGHTS, 0)
SAMPLE = {"tune": 1000, "tune_inputs": {"x": X}}
BEST = {"sums_in_flight": 2, "unroll": 1}
"""Several steps from the defaults."""


def made_up_time(schedule):
    return 100 + 10 * sum(abs(np.log2(schedule[field] / best)) for field, best in BEST.items())


class Stopwatch:
    def __init__(self):
        self.searches = 0
        self.ran = []
        """For each search, whether each distinct kernel did."""

    def times(self, first, other, is_last):
        return [[made_up_time(x) if x["kind"] == "gemm" else 100] * 3 for x in (first, other)]


@pytest.fixture(autouse=True)
def stopwatch(monkeypatch):
    watch, costs = Stopwatch(), ModelBench.costs

    def equal_costs(bench):
        ran = {twins: float(cycles > 0) for twins, cycles in costs(bench).items()}
        watch.searches += 1
        watch.ran.append(list(ran.values()))
        watch.first = {twins: schedules_of(twins.kernels[0]) for twins in ran}
        return ran

    def compare(bench, schedules, *, is_last=False):
        pairs = {twins: (first[0], schedules.get(twins, first)[0]) for twins, first in watch.first.items()}
        return {twins: Times(*np.array(watch.times(*pair, is_last))) for twins, pair in pairs.items()}

    watch.real_compare = ModelBench.compare
    monkeypatch.setattr(ModelBench, "costs", equal_costs)
    monkeypatch.setattr(ModelBench, "compare", compare)
    monkeypatch.setattr(ModelBench, "has_time", lambda bench: True)
    return watch


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A model's file, with the cache on."""
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GRAPHKILN_CACHE_MIB")
    (tmp_path / "m.pb").write_bytes(artifacts.dense().SerializeToString())
    return tmp_path / "m.pb"


def is_tuned(model):
    (schedule,) = re.findall(r'loop.schedule = .*kind = "gemm".*', model.ir("loop"))
    return all(f" {field} = {best} :" in schedule for field, best in BEST.items())


def test_the_search_climbs_to_the_best_schedule_and_files_and_pickles_keep_it(tmp_path):
    model = gk.compile(artifacts.dense(), **SAMPLE)
    model.save(tmp_path / "m.kiln")
    loaded, unpickled = gk.load(tmp_path / "m.kiln"), pickle.loads(pickle.dumps(model))
    for tuned in (model, loaded, unpickled, gk.compile(tmp_path / "m.kiln")):
        assert is_tuned(tuned)
        np.testing.assert_allclose(tuned(X), Y, atol=1e-4)
    assert loaded._executable.program.code == model._executable.program.code
    assert not is_tuned(gk.compile(artifacts.dense()))
    np.testing.assert_allclose(gk.load(tmp_path / "m.kiln", target="reference")(X), Y, atol=1e-4)


def test_a_later_compilation_gets_the_winners_from_the_cache(path, stopwatch):
    plain, stages = gk.compile(path), []
    tuned = gk.compile(path, **SAMPLE)
    hit = gk.compile(path, progress=stages.append)
    assert not stages and hit._executable.program.code == tuned._executable.program.code
    assert is_tuned(hit) and is_tuned(pickle.loads(pickle.dumps(hit))) and not is_tuned(plain)
    assert is_tuned(gk.compile(path, ["x"], batching=gk.Batching(4)))
    assert not is_tuned(gk.compile(path, cache=False)) and not is_tuned(gk.compile(path, threads=77))
    assert stopwatch.searches == 1


def test_an_entry_that_was_compiled_before_the_search_is_not_used(path):
    gk.compile(path)
    tuned = gk.compile(path, ["x"], **SAMPLE)
    assert gk.compile(path)._executable.program.code == tuned._executable.program.code


def test_only_a_longer_search_or_one_at_another_size_is_made_again(path, stopwatch):
    counts = []
    for seconds, rows in [(100, 21), (100, 21), (50, 21), (200, 21), (100, 5)]:
        assert is_tuned(gk.compile(path, tune=seconds, tune_inputs={"x": X[:rows]}))
        counts.append(stopwatch.searches)
    assert counts == [1, 1, 1, 2, 3]


@pytest.mark.parametrize(
    ("other", "in_last_round"),
    [
        ([99, 99, 99], [99, 99, 99]),  # too close
        ([50, 100, 100], [50, 100, 100]),  # one lucky call
        ([50, 50, 50], [100, 100, 100]),  # one lucky round
    ],
)
def test_a_doubtful_win_is_not_kept(stopwatch, other, in_last_round):
    stopwatch.times = lambda first, _, is_last: [[100] * 3, in_last_round if is_last else other]
    assert gk.compile(artifacts.dense(), **SAMPLE).ir("loop") == gk.compile(artifacts.dense()).ir("loop")


def test_a_win_that_costs_another_kernel_more_is_not_kept(stopwatch):
    g, usual = Graph(), stopwatch.times
    g.op("Softmax", g.op("MatMul", g.placeholder("x", [None, 3]), g.const(artifacts.WEIGHTS)))
    assert is_tuned(gk.compile(g.proto, **SAMPLE))
    stopwatch.times = lambda a, b, is_last: usual(a, b, is_last) if a["kind"] == "gemm" else [[100] * 3, [200] * 3]
    assert not is_tuned(gk.compile(g.proto, **SAMPLE))


def test_a_round_runs_the_other_schedules_and_leaves_the_model_as_it_was(stopwatch, monkeypatch):
    rounds, programs, compiled = [], [], ModelBench._compiled

    def compare(bench, schedules):
        rounds.append(
            stopwatch.real_compare(bench, {twins: (stopwatch.first[twins][0] | BEST,) for twins in schedules})
        )
        return dict.fromkeys(schedules, Times(np.ones(3), np.ones(3)))

    monkeypatch.setattr(ModelBench, "compare", compare)
    monkeypatch.setattr(ModelBench, "has_time", lambda bench: not rounds)
    monkeypatch.setattr(ModelBench, "_compiled", lambda *given: programs.append(compiled(*given)) or programs[-1])
    model = gk.compile(artifacts.dense(), **SAMPLE)
    ((times,),) = (round_.values() for round_ in rounds)
    assert len(times.first) == len(times.other) >= 3 and np.min(times) > 0
    assert len({program.program.code for program, _ in programs}) == 2
    assert model.ir("loop") == gk.compile(artifacts.dense()).ir("loop")


def test_a_kernel_is_timed_only_if_it_runs(stopwatch):
    g = Graph()
    branches = {
        f"{side}_branch": g.function(side, [np.float32], lambda f, x, op=op: f.op(op, x))
        for side, op in (("then", "Softmax"), ("else", "Cos"))
    }
    x = g.placeholder("x", [4, 40])
    g.op("If", g.placeholder("flag", [], bool), [x], Tout=(x.dtype,), **branches)
    for flag in (True, False):
        gk.compile(g.proto, tune=1000, tune_inputs={"x": np.ones((4, 40)), "flag": flag})
    assert sorted(map(tuple, np.transpose(stopwatch.ran)))[:2] == [(0, 1), (1, 0)]


def test_variables_and_random_numbers_are_as_if_it_had_not_run(stopwatch):
    g = Graph()
    total = g.resource_variable("total", np.ones((2, 40)))
    noise = g.op("RandomUniform", g.const([2, 3], np.int32), dtype=F32, seed=1, seed2=2)
    g.read(
        total, name="y", after=[g.op("AssignAddVariableOp", total, g.op("MatMul", noise, g.const(artifacts.WEIGHTS)))]
    )
    tuned, plain = (gk.compile(g.proto, [], ["y"], init=["total/init"], tune=seconds) for seconds in (1000, 0))
    assert stopwatch.searches == 1 and all(stopwatch.ran[0]) and is_tuned(tuned)
    np.testing.assert_allclose([tuned(), tuned()], [plain(), plain()], rtol=1e-5)


@pytest.mark.parametrize("effect", ["callback", "file"])
def test_it_stops_short_of_a_side_effect(effect, tmp_path):
    g, calls, file = Graph(), [], tmp_path / "written"
    y = g.op("MatMul", g.placeholder("x", [21, 3]), g.const(artifacts.WEIGHTS))
    if effect == "callback":
        done = g.py_func(lambda y: calls.append(y) or y, [y], [np.float32], name="effect")
    else:
        done = g.op("WriteFile", g.const(bytes(file), object), g.op("SerializeTensor", y), name="effect")
    g.op("Identity", y, name="y", after=[done])
    with pytest.warns(UserWarning, match="only the kernels before 'effect' were tuned, since it has a side effect"):
        model = gk.compile(g.proto, ["x"], ["y"], tune=1000, py_funcs=g.py_funcs, allow_write=tmp_path)
    assert is_tuned(model) and not calls and not file.exists()
    model(X)
    assert calls or file.exists()


def test_made_up_integers_index_any_table_and_inputs_that_fail_are_explained(stopwatch):
    def looking_up(offset):
        g = Graph()
        rows = g.op("AddV2", g.placeholder("ids", [8], np.int32), g.const(offset, np.int32))
        g.op("GatherV2", g.const(np.ones((1, 4))), rows, g.const(0, np.int32), name="rows")
        return g.proto

    gk.compile(looking_up(0), tune=1000)
    assert all(stopwatch.ran[0])
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"rows.*made up to tune it, so give tune_inputs="):
        gk.compile(looking_up(-1), tune=1000)
    gk.compile(looking_up(-1), tune=1000, tune_inputs={"ids": [1] * 8})


def test_a_loop_that_never_ends_on_made_up_inputs_is_stopped(monkeypatch):
    monkeypatch.setattr("graphkiln._tuning.tuner.made_up_arguments", lambda ports: [np.array(1, np.int32)])
    monkeypatch.setattr("graphkiln._tuning.tuner._LONGEST_OVERRUN", 0)
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"made up.*timeout"):
        gk.compile(endless_loop().proto, tune=0.01)


def test_too_little_time_is_reported(monkeypatch):
    monkeypatch.undo()
    with pytest.warns(UserWarning, match="too short to try any other schedule"):
        model = gk.compile(artifacts.dense(), shapes={"x": X.shape}, tune=1e-9)
    np.testing.assert_allclose(model(X), Y, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"tune": bad}, "tune must be a number of seconds") for bad in (-1, True, "60", np.nan, np.inf)),
        ({"tune": 1, "target": "reference"}, "only the target 'cpu' can be tuned, not 'reference'"),
        ({"tune": 1}, r"needs the size of 'x:0', whose shape is \[\?,3\]: give tune_inputs="),
        ({"tune_inputs": {"x": X}}, "tune_inputs needs tune="),
        ({"tune": 1, "tune_inputs": [X]}, "must map input names to values, got list"),
        ({"tune": 1, "tune_inputs": {"z": X}}, "'z' is not an input"),
        ({"tune": 1, "tune_inputs": {"x": X.T}}, "must have shape"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(gk.errors.InvalidArgumentError, match=message):
        gk.compile(artifacts.dense(), **options)


@pytest.mark.parametrize("change", [("unroll = 1", "unroll = 3"), ("unroll = 1", "unrolled = 1"), ("gemm", "gem")])
def test_a_stored_schedule_that_is_not_valid_gives_way_to_the_default(change):
    text = gk.compile(artifacts.dense(), **SAMPLE)._origin.saved().text
    text = re.sub(r"#gk.stored<[^>]*>", "dense<1.0>", text)
    assert is_tuned(gk.compile(text)) and change[0] in text
    assert not is_tuned(gk.compile(text.replace(*change)))


def run(*arguments):
    return CliRunner().invoke(main, ["tune", *map(str, arguments)], catch_exceptions=False)


def test_the_command_reports_its_gain_and_keeps_it(path, stopwatch):
    np.save(sample := path.with_name("x.npy"), X)
    result = run(path, "--input", f"x={sample}", "-o", path.with_suffix(".kiln"))
    ((first,),) = stopwatch.first.values()
    assert all(f"{field} {first[field]} -> {best}" in result.stdout for field, best in BEST.items())
    assert f"together are {made_up_time(first) / made_up_time(BEST):.2f}x as fast" in result.stdout
    assert is_tuned(gk.compile(path)) and is_tuned(gk.load(path.with_suffix(".kiln")))
    again = run(path, "--input", f"x={sample}")
    assert stopwatch.searches == 2 and "none was clearly faster" in again.stdout and not again.stderr
    assert is_tuned(gk.compile(path))


def test_the_command_says_when_nothing_can_be_kept(path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_MIB", "0")
    assert "nothing is kept; give -o" in run(path, "--shape", "x=4,3").stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--seconds 0", 2, "--seconds"),
        ("--seconds nan", 1, "number of seconds"),
        ("-o m.o", 2, "ends in .kiln"),
        ("-o no/such/m.kiln", 2, "does not exist"),
        ("--target ptx-sim", 1, "only the target 'cpu'"),
        ("", 1, "--shape"),
    ],
)
def test_bad_commands(path, arguments, status, message):
    result = run(path, *arguments.split())
    assert result.exit_code == status and message in result.stderr
