"""Tests that take `driver` or `target` run on the simulator, and under the marker `gpu` on a real card."""

import pytest

from graphkiln.runtime.ptx_sim import Simulator
from support.gpu import real_device

_TARGETS = ["ptx-sim", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=_TARGETS)
def target(request):
    if request.param == "cuda":
        real_device()
    return request.param


@pytest.fixture
def driver(target):
    return real_device() if target == "cuda" else Simulator()
