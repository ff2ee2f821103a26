"""The CPU's real FFT, the products that a GPU takes and NumPy give the same terms."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.dialects.prim.fourier import RFFT
from support.programs import ISAS, assert_agrees, assert_same, build, type_of, use_isa


def signals(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("seed", "length"), list(enumerate([4096, 400, 90, 512, 6, 64, 750])))
def test_any_number_of_rows(seed, length, monkeypatch):
    use_isa(monkeypatch, ISAS[seed % 3])
    calls = [[signals(rows, length)] for rows in (37, 16, 1, 0)]
    function = build(lambda b, x: b.emit(RFFT, x), type_of(calls[0][0], [0]))
    (terms,) = assert_agrees(function, *calls, tolerance=1e-6).run(*calls[0])
    assert not terms[:, 1, [0, -1]].any()


def test_a_nan_stays_in_its_row_and_zeros_stay_zeros():
    x = np.zeros((20, 128), np.float32)
    x[3, 7], x[4] = np.nan, 2
    (terms,) = assert_agrees(build(lambda b, x: b.emit(RFFT, x), x)).run(x)
    assert np.isnan(terms[3]).any(0).all()
    assert terms[4, 0, 0] == 256 and np.count_nonzero(np.delete(terms, 3, 0)) == 1


@pytest.mark.parametrize("target", ["cpu", "ptx-sim"])
def test_mapped_differentiated_and_exported(target):
    """The energy of all the terms is that of the samples times the length, so its gradient is known."""
    x, weights = signals(2, 8, 80), np.float32([1, *[2] * 39, 1]) / 160

    def both(x):
        terms = gk.vectorized_map(gk.ops.signal.rfft, x)
        energy = gk.ops.math.reduce_sum(gk.ops.math.abs(terms) ** 2 * weights)
        return terms, gk.gradients(energy, [x])[0]

    function = gk.function(both)
    exported = gk.compile(function.get_concrete_function(x).graph, target=target)
    for terms, gradient in (function(x), exported(x)):
        assert_same(np.asarray(terms), np.fft.rfft(x).astype(np.complex64), 2e-6)
        assert_same(np.asarray(gradient), x, 2e-6)
