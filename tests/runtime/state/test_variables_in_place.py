"""Large variables change where they lie, and behave as if they were copied."""

import threading

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors
from graphkiln.dialects.tf.variables import VariableKey
from graphkiln.ir.types import F32
from graphkiln.runtime.native.memory import address_of
from graphkiln.runtime.state.variables import VariableStore
from support.engines import ENGINES, session_on, together
from support.graph_builder import Graph

TABLE = np.arange(4000 * 8, dtype=np.float32).reshape(4000, 8) % 64
KEY = VariableKey("", "v", False)


def updates(g, v, slot):
    rows, ones, rate = g.placeholder("rows", [2], np.int32), g.const(np.ones((2, 8))), g.const(0.5)
    step = g.op("ResourceGather", v, rows, dtype=F32)
    dense = g.const(np.ones(TABLE.shape))
    return {
        "scatter": g.op("ResourceScatterSub", v, rows, step),
        "scatter_nd": g.op("ResourceScatterNdAdd", v, g.const([[1, 2]], np.int32), g.const([3])),
        "sparse_momentum": g.op("ResourceSparseApplyMomentum", v, slot, rate, ones, rows, rate),
        "add": g.op("AssignAddVariableOp", v, dense),
        "momentum": g.op("ResourceApplyMomentum", v, slot, rate, dense, rate, use_nesterov=True),
    }


@pytest.mark.parametrize("name", ["scatter", "scatter_nd", "sparse_momentum", "add", "momentum"])
@pytest.mark.parametrize("shape", [TABLE.shape, [None, 8]])
def test_an_update_moves_nothing_and_gives_the_references_values(name, shape):
    g = Graph()
    v, slot = (g.resource_variable(name, TABLE, shape=shape) for name in ("v", "slot"))
    update, found = updates(g, v, slot)[name], []
    for engine in ("reference", "cpu"):
        with session_on(engine, g) as session:
            session.run(["v/init", "slot/init"])
            store, places = session._compiler.resources.variables, set()
            for rows in ([5, 5], [0, 3999], [5, 7]):
                session.run(update, {"rows:0": rows})
                places.add(address_of(store.read(KEY).value))
            found.append(session.run([g.read(v), g.read(slot)]))
    assert len(places) == 1
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_value_that_was_read_does_not_change(engine):
    g = Graph()
    v = g.resource_variable("v", TABLE)
    before = g.read(v)
    update = g.op("ResourceScatterAdd", v, g.const([1], np.int32), g.const(np.ones((1, 8))), after=[before])
    change = g.op("Sub", g.read(v, after=[update]), before)
    with session_on(engine, g) as session:
        session.run("v/init")
        assert [session.run(change).sum() for _ in range(3)] == [8] * 3


def test_threads_lose_no_update_and_see_no_half_of_one():
    g = Graph()
    v = g.resource_variable("v", np.zeros((4000, 64)))
    dense = g.op("AssignAddVariableOp", v, g.const(np.ones((4000, 64))))
    sparse = g.op("ResourceScatterAdd", v, g.const(np.arange(4000), np.int32), g.const(1))
    value = g.read(v)
    with session_on("cpu", g) as session:
        session.run("v/init")
        calls = [lambda fetch=fetch: [session.run(fetch) for _ in range(40)] for fetch in (dense, sparse, dense, value)]
        assert all(seen.min() == seen.max() for seen in together(*calls)[-1])
        assert (session.run(value) == 120).all()


def test_a_failed_update_gives_the_variable_back():
    g = Graph()
    v = g.resource_variable("v", TABLE)
    update = g.op("ResourceScatterAdd", v, g.placeholder("rows", [2], np.int32), g.const(1))
    value = g.read(v)
    with session_on("cpu", g) as session:
        session.run("v/init")
        with pytest.raises(errors.InvalidArgumentError, match="is not in") as kept:
            session.run(update, {"rows:0": [1, 4000]})
        np.testing.assert_array_equal(together(lambda: session.run(value), timeout=20)[0], TABLE, str(kept))


def test_a_reader_waits_for_a_loan_and_a_view_keeps_its_value():
    store, seen = VariableStore(), []
    store.write({KEY: np.zeros(3)})
    store.write({KEY: store.lend([KEY])[0].value})
    part = store.read(KEY).value[1:].view(np.int64)
    (lent,) = store.lend([KEY])
    assert not np.shares_memory(lent.value, part)
    reader = threading.Thread(target=lambda: seen.append(store.read(KEY).version))
    reader.start()
    reader.join(0.05)
    assert store.write({KEY: lent.value}, if_versions=[lent.version])
    reader.join()
    assert seen == [lent.version + 1]


def test_a_traced_step_changes_a_large_variable_in_place():
    table = gk.Variable(np.zeros((40_000, 8), np.float32))
    step = gk.function(lambda rows: table.scatter_nd_add(rows[:, None], table.sparse_read(rows) + 1).sparse_read(rows))
    places = set()
    for expected in (1, 3, 7):
        assert (step(np.array([2, 9])) == expected).all()
        places.add(address_of(table._stored()))
    assert len(places) == 1
