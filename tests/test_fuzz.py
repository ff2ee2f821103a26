"""A short, seeded run of each fuzz target, and every input that once broke one. scripts/fuzz.py is the long run."""

import functools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.fuzzing import FINDINGS, TARGETS

EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3)


@functools.cache
def seeds_of(name):
    return TARGETS[name].seeds()


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(rng=st.randoms(use_true_random=True), edits=EDITS)
def test_only_our_errors_come_out(name, rng, edits):
    target, data = TARGETS[name], rng.choice(seeds_of(name))
    for place, removed, inserted in [] if target.mutate else edits:
        start = int(place * len(data))
        data = data[:start] + inserted + data[start + removed :]
    target.run(target.mutate(data, rng) if target.mutate else data)


@pytest.mark.parametrize("path", sorted(FINDINGS.glob("*/*")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_finding_stays_fixed(path):
    TARGETS[path.parent.name].run(path.read_bytes())
