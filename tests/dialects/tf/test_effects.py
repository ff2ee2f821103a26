"""The table of effects."""

import pytest

from graphkiln.dialects.effects import Effect
from graphkiln.dialects.tf import effects
from graphkiln.dialects.tf.signatures import registered_ops


@pytest.mark.parametrize(
    ("op_type", "expected"),
    [
        ("AddV2", Effect.NONE),
        ("ScatterNd", Effect.NONE),
        ("While", Effect.NONE),
        ("VariableV2", Effect.READS_VARIABLE),
        ("ResourceGatherNd", Effect.READS_VARIABLE),
        ("ScatterNdAdd", Effect.READS_VARIABLE | Effect.WRITES_VARIABLE),
        ("LookupTableFindV2", Effect.READS),
        ("LookupTableInsertV2", Effect.WRITES),
        ("RandomShuffle", Effect.RANDOM),
        ("RandomShuffleQueueV2", Effect.WRITES),
        ("CheckNumericsV2", Effect.CHECKS),
        ("TensorArrayWriteV3", Effect.LOCAL),
        ("Unbatch", Effect.BATCHES),
        ("PyFuncStateless", Effect.CALLS_PYTHON),
        ("PyFunc", Effect.CALLS_PYTHON | Effect.WRITES),
        ("SomeCustomOp", Effect.WRITES),
    ],
)
def test_effects(op_type, expected):
    assert effects.effects_of(op_type) == expected


def test_every_pattern_decides_some_op():
    for declared, patterns in effects._OF_STATEFUL.items():
        for pattern in patterns.split():
            matched = [name for name in registered_ops() if effects._matches(name, pattern)]
            assert declared in map(effects.effects_of, matched), pattern
