"""Reference and resource variables. What takes an `engine` from ENGINES also runs on TensorFlow."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors
from graphkiln.dialects.tf.dtypes import RESOURCE
from graphkiln.ir.types import F32
from support.engines import ENGINES, TARGETS, session_on, together
from support.graph_builder import Graph

on_all = pytest.mark.parametrize("engine", ENGINES)
on_ours = pytest.mark.parametrize("engine", TARGETS)


@on_all
def test_reading_before_initialising(engine):
    g = Graph()
    ref, handle = g.ref_variable("r", 1), g.resource_variable("h", 2)
    values = [g.op("Neg", ref), g.read(handle)]
    flags = [g.op("IsVariableInitialized", ref), g.op("VarIsInitializedOp", handle)]
    with session_on(engine, g) as session:
        assert session.run(flags) == [False, False]
        for value, message in zip(values, ["Attempting to use uninitialized value r", "Could not find variable h"]):
            with pytest.raises(errors.FailedPreconditionError, match=message):
                session.run(value)
        session.run(["r/init", "h/init"])
        assert session.run(flags + values) == [True, True, -1, 2]


@on_all
def test_control_edges_order_reads_and_writes(engine):
    g = Graph()
    v = g.resource_variable("v", [1, 2])
    # The nodes are in the file in the opposite order.
    after = g.read(v, after=["double"])
    g.op("AssignAddVariableOp", v, g.read(v, after=["before"]), name="double")
    before = g.read(v, name="before")
    with session_on(engine, g) as session:
        session.run("v/init")
        assert np.array_equal(session.run([before, after]), [[1, 2], [2, 4]])
        assert np.array_equal(session.run([before, after]), [[2, 4], [4, 8]])


@on_all
def test_an_identity_of_a_reference_sees_an_update(engine):
    g = Graph()
    v = g.ref_variable("v", [1, 2])
    alias = g.op("Identity", v)
    y = g.op("Neg", alias, after=[g.op("AssignSub", v, g.const([10, 10]), after=[alias])])
    with session_on(engine, g) as session:
        session.run("v/init")
        assert session.run(y).tolist() == [9, 8]


@on_all
def test_every_assignment_is_seen_by_a_compiled_reader(engine):
    g = Graph()
    w, value = g.resource_variable("w", np.eye(2)), g.placeholder("value", [2, 2])
    y = g.op("MatMul", g.const([[1, 2]]), g.read(w))
    assign = g.op("AssignVariableOp", w, value)
    with session_on(engine, g) as session:
        session.run("w/init")
        for scale in range(1, 6):
            assert session.run(y).tolist() == [[scale, 2 * scale]]
            session.run(assign, {value: np.eye(2) * (scale + 1)})


@on_ours
def test_fed_and_fetched_arrays_are_not_the_variable(engine):
    g = Graph()
    v, value = g.resource_variable("v", [0], shape=None), g.placeholder("value")
    assign, read = g.op("AssignVariableOp", v, value), g.read(v)
    with session_on(engine, g) as session:
        for _ in range(4):  # first frozen, then read on each call
            session.run(assign, {value: (feed := np.float32([1, 2]))})
            feed[0] = session.run(read)[1] = 9
            assert session.run(read).tolist() == [1, 2]


@on_all
def test_shapes_are_validated_unless_told_not_to(engine):
    g = Graph()
    v, value = g.ref_variable("v", [1, 2]), g.placeholder("value")
    strict, loose = (g.op("Assign", v, value, validate_shape=flag) for flag in (True, False))
    y = g.op("Neg", v)
    with session_on(engine, g) as session:
        session.run("v/init")
        assert session.run(y).tolist() == [-1, -2]
        with pytest.raises(errors.InvalidArgumentError, match=r"lhs shape= \[2\] rhs shape= \[3\]"):
            session.run(strict, {value: [1, 2, 3]})
        for rows in ([[1], [2], [3]], [4], [5, 6, 7]):
            assert session.run(loose, {value: rows}).tolist() == rows
            assert (-session.run(y)).tolist() == rows


@on_all
@pytest.mark.parametrize(
    ("name", "expected"),
    [("Add", [[11, 22], [3, 4], [9, 12]]), ("Sub", [[-9, -18], [3, 4], [1, 0]]), ("Mul", [[10, 40], [3, 4], [15, 48]]),
     ("Min", [[1, 2], [3, 4], [1, 2]]), ("Max", [[10, 20], [3, 4], [5, 6]])],
)  # fmt: skip
def test_scatters_with_a_repeated_index(engine, name, expected):
    g = Graph()
    table = [[1, 2], [3, 4], [5, 6]]
    ref, handle, indices = (
        g.ref_variable("r", table),
        g.resource_variable("h", table),
        g.placeholder("i", [3], np.int32),
    )
    updates = g.const([[1, 2], [10, 20], [3, 4]])
    read = g.read(handle, after=[g.op(f"ResourceScatter{name}", handle, indices, updates)])
    fetches = [g.op(f"Scatter{name}", ref, indices, updates), read]
    with session_on(engine, g) as session:
        session.run(["r/init", "h/init"])
        assert np.array_equal(session.run(fetches, {indices: [2, 0, 2]}), [expected] * 2)
        with pytest.raises(errors.InvalidArgumentError, match=r"indices\[1\] = 3 is not in \[0, 3\)"):
            session.run(read, {indices: [0, 3, 0]})


@on_all
def test_indexed_reads_and_writes(engine):
    g = Graph()
    v = g.resource_variable("v", [[1, 2], [3, 4]])
    write = g.op("ResourceScatterNdUpdate", v, g.const([[1, 0]], np.int32), g.const([9]))
    fetches = [
        g.op("ResourceGather", v, g.const([1, 1], np.int32), dtype=F32, after=[write]),
        g.op("ResourceGatherNd", v, g.const([[0, 1]], np.int32), dtype=F32, after=[write]),
        g.op("VariableShape", v),
    ]
    with session_on(engine, g) as session:
        session.run("v/init")
        assert [result.tolist() for result in session.run(fetches)] == [[[9, 4], [9, 4]], [2], [2, 2]]


@on_all
def test_count_up_to(engine):
    g = Graph()
    count = g.op("CountUpTo", g.ref_variable("n", 0, np.int32), limit=2)
    with session_on(engine, g) as session:
        session.run("n/init")
        assert [session.run(count), session.run(count)] == [0, 1]
        with pytest.raises(errors.OutOfRangeError, match="Reached limit of 2"):
            session.run(count)


@on_all
def test_a_loop_updates_a_variable(engine):
    g = Graph()

    def step(f, i, v):
        return [f.op("AddV2", i, f.const(1), after=[f.op("AssignAddVariableOp", v, i)]), v]

    cond = g.function("cond", [np.float32, RESOURCE], lambda f, i, v: f.op("Less", i, f.const(5)))
    body = g.function("body", [np.float32, RESOURCE], step)
    total = g.read(g.op("While", [g.const(0), g.resource_variable("v", 100)], cond=cond, body=body)[1])
    with session_on(engine, g) as session:
        session.run("v/init")
        assert [session.run(total), session.run(total)] == [110, 120]


@on_all
def test_a_branch_chooses_the_variable_to_write(engine):
    g = Graph()
    first = g.function("first", [RESOURCE] * 2, lambda f, a, b: a)
    second = g.function("second", [RESOURCE] * 2, lambda f, a, b: b)
    handles, which = [g.resource_variable(name, [1]) for name in "ab"], g.placeholder("which", [], bool)
    chosen = g.op("If", which, handles, then_branch=first, else_branch=second, Tout=(RESOURCE,))
    write = g.op("AssignAddVariableOp", chosen, g.const([10]))
    reads = [g.read(handle, after=[write]) for handle in handles]
    with session_on(engine, g) as session:
        session.run(["a/init", "b/init"])
        assert np.array_equal(session.run(reads, {which: False}), [[1], [11]])
        assert np.array_equal(session.run(reads, {which: True}), [[11], [11]])


@on_all
def test_concurrent_updates_are_not_lost(engine):
    g = Graph()
    v = g.resource_variable("v", np.zeros(5000), np.int64)
    add, total = g.op("AssignAddVariableOp", v, g.const(np.arange(5000), np.int64)), g.read(v, np.int64)
    with session_on(engine, g) as session:
        session.run("v/init")
        together(*[lambda: [session.run(add) for _ in range(100)]] * 8)
        assert np.array_equal(session.run(total), 800 * np.arange(5000))


@on_ours
def test_an_assignment_by_a_callback_is_seen_in_the_same_run(engine):
    g = Graph()
    v = g.resource_variable("v", [1, 2])
    assign = g.op("AssignVariableOp", v, g.const([3, 4]))
    y = g.read(v, after=[g.py_func(lambda: session.run(assign), [], [])])
    with session_on(engine, g) as session:
        session.run("v/init")
        assert session.run(y).tolist() == [3, 4]


@on_ours
def test_a_model_freezes_only_what_it_cannot_write(engine):
    g = Graph()
    w, calls = g.resource_variable("w", [[2, 0], [0, 3]]), g.ref_variable("calls", 0, np.int32)
    outputs = [g.op("MatMul", g.placeholder("x", [1, 2]), g.read(w)), g.op("AssignAdd", calls, g.const(1, np.int32))]
    model = gk.compile(g.proto, outputs=outputs, init=["w/init", "calls/init"], target=engine)
    assert [[a.tolist() for a in model([[1, 1]])] for _ in range(2)] == [[[[2, 3]], 1], [[[2, 3]], 2]]
    text = model.ir("tf")
    assert ('shared_name = "w"' in text, 'shared_name = "calls"' in text) == (False, True)
    with pytest.raises(errors.FailedPreconditionError, match="init="):
        gk.compile(g.proto, outputs=outputs[:1], target=engine)([[1, 1]])


@on_all
def test_a_reference_is_touched_only_in_the_branch_that_runs(engine):
    g = Graph()
    v, flag = g.ref_variable("v", 1), g.placeholder("flag", [], bool)
    updated = g.op("Neg", g.op("AssignAdd", g.op("RefSwitch", v, flag)[1], g.const(10)))
    y = g.op("Merge", [g.op("Switch", g.const(7), flag)[0], updated])[0]
    with session_on(engine, g) as session:
        assert session.run(y, {flag: False}) == 7
        session.run("v/init")
        assert [session.run(y, {flag: value}) for value in (True, False, True)] == [-11, 7, -21]


@on_ours
def test_a_branch_reads_a_reference_only_if_it_runs(engine):
    g = Graph()
    flag = g.placeholder("flag", [], bool)
    negated = g.function("negated", [np.float32], lambda f, v: f.op("Neg", v))
    seven = g.function("seven", [np.float32], lambda f, v: f.const(7))
    y = g.op("If", flag, [g.ref_variable("v", 1)], then_branch=negated, else_branch=seven, Tout=(F32,))
    with session_on(engine, g) as session:
        assert session.run(y, {flag: False}) == 7
        session.run("v/init")
        assert session.run(y, {flag: True}) == -1
