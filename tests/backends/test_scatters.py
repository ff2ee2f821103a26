"""A scatter combines each row's updates in their order, however its result is cut into bands."""

import numpy as np
import pytest

from graphkiln.ir.types import F32
from support.programs import ISAS, assert_agrees, build, type_of, use_isa


def draw(seed, updates, width, dtype):
    """Terms of very different sizes, so that another order would give another sum."""
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(50, width)) * 10.0 ** rng.integers(-4, 4, (50, 1))
    rows = rng.integers(-2, 9 if seed % 2 else 120, updates).astype(dtype)
    return [table.astype(np.float32), rng.integers(0, 50, updates, np.int32), rows]


@pytest.mark.parametrize(
    ("seed", "combine", "dtype"),
    [(0, "add", np.int32), (1, "add", np.int64), (2, "assign", np.uint8), (3, "max", np.int16)],
)
def test_gathered_rows_go_into_a_new_tensor(seed, combine, dtype, monkeypatch):
    use_isa(monkeypatch, ISAS[seed % 3])
    calls = [draw(seed, *sizes, dtype) for sizes in ((20_011, 37), (1056, 16), (31, 1), (0, 5), (70, 0))]

    def body(b, table, sources, rows):
        rows = b.require_shape(rows, sources.shape)
        return b.scatter(b.full((101, table.shape[1]), 0, F32), rows, b.gather(table, sources), combine)

    table, sources, rows = calls[0]
    executable = assert_agrees(build(body, type_of(table, [1]), type_of(sources, [0]), type_of(rows, [0])), *calls)
    assert executable.text("loop").count('"loop.kernel"') == 1
    assert 'kind = "bands"' in executable.text("loop")


@pytest.mark.parametrize("is_new", [False, True])
def test_updates_that_read_the_tensor_which_they_change(is_new):
    def body(b, table, sources, rows):
        x = b.broadcast(b.slice_axis(table, 0, 0, 1), table.shape) if is_new else b.neg(table)
        return b.scatter(x, rows, b.gather(x, sources), "add"), b.scan(x, 0, "max")

    arguments = draw(0, 3000, 40, np.int32)
    assert_agrees(build(body, *arguments), arguments)


@pytest.mark.parametrize("width", [80, 24, 5])
def test_gathered_rows_that_are_read_as_one(width):
    """The lanes share an index only where a row is whole vectors."""

    def body(b, table, sources, scales):
        return b.mul(b.reshape(b.gather(table, sources), (4, 5 * width)), scales)

    table, sources, _ = draw(0, 20, width, np.int32)
    arguments = [table, sources.reshape(4, 5), np.arange(5 * width, dtype=np.float32)]
    assert_agrees(build(body, *arguments), arguments)
