"""Seeded draws of each op, compared with TensorFlow: values, errors and inferred shapes.

`GRAPHKILN_TEST_DRAWS=50` makes a long run, and `GRAPHKILN_TEST_TARGETS=reference` narrows it.
"""

import inspect
import os
import re

import numpy as np
import pytest

import graphkiln as gk
from support.op_draws import DRAWS, Dice, Fixed
from support.op_draws.compare import QUANTIZED, comparison_for
from support.op_draws.dice import SLOW_TO_COMPILE
from support.shapes import compare_shapes
from support.stock_tensorflow import stock_answer

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow")

ROUNDS = int(os.environ.get("GRAPHKILN_TEST_DRAWS", "1"))
TARGETS = os.environ.get("GRAPHKILN_TEST_TARGETS", "reference,cpu").split(",")
# How much the graph says about its operands. Under "fed", even axes and shapes come at run time.
KNOWLEDGE = ("static", "symbolic", "unranked", "fed")
NO_KERNEL = (tf.errors.NotFoundError, tf.errors.UnimplementedError)


def build(op_type, operands, attrs, knowledge):
    """A graph of the one op, its feeds, and the names of the results that TensorFlow defines."""
    feeds = {}

    def tensor(operand):
        if isinstance(operand, list):
            return [tensor(item) for item in operand]
        if isinstance(operand, Fixed) and knowledge != "fed":
            return tf.constant(operand.array, tf.as_dtype(operand.array.dtype))
        array = operand.array if isinstance(operand, Fixed) else np.asarray(operand)
        shape = {"symbolic": [None] * array.ndim, "unranked": None}.get(knowledge, array.shape)
        placeholder = tf.compat.v1.placeholder(tf.as_dtype(array.dtype), shape)
        feeds[placeholder.name] = array
        return placeholder

    with tf.Graph().as_default() as graph:
        make = getattr(tf.raw_ops, op_type)
        make(**dict(zip(inspect.signature(make).parameters, map(tensor, operands))), **attrs, name="op")
    outputs = [result.name for result in graph.get_operation_by_name("op").outputs]
    # The rest are scratch space, with whatever the memory held.
    defined = (
        3 if op_type.startswith("FusedBatchNorm") else 1 if op_type in ("Svd", "SelfAdjointEigV2", "Eig") else None
    )
    return graph, feeds, outputs[:defined]


def tensorflow_answer(graph, feeds, outputs):
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        try:
            return session.run(outputs, {name: x.copy() for name, x in feeds.items()})  # some ops work in place
        except tf.errors.OpError as error:
            return error
        except UnicodeDecodeError:  # its message quotes a string that is not text
            return None


def check_draw(op_type, seed, knowledge):
    """Whether TensorFlow gave values to compare with."""
    *operands, attrs = DRAWS[op_type](Dice(op_type, seed))
    try:
        graph, feeds, outputs = build(op_type, operands, attrs, knowledge)
    except (ValueError, TypeError):  # TensorFlow refuses the graph itself
        return False
    if op_type in QUANTIZED:
        want = stock_answer(graph.as_graph_def(), feeds, outputs)
    else:
        want = tensorflow_answer(graph, feeds, outputs) if outputs else None
    if want is None or isinstance(want, NO_KERNEL) or re.search("No OpKernel|only supports? NHWC", str(want)):
        return False
    for target in TARGETS[:1] if op_type in SLOW_TO_COMPILE and ROUNDS == 1 else TARGETS:
        if isinstance(want, Exception):
            with pytest.raises(getattr(gk.errors, type(want).__name__), match="'op'"):
                gk.compile(graph, inputs=list(feeds), outputs=outputs, target=target).run(feeds)
        else:
            got = gk.compile(graph, inputs=list(feeds), outputs=outputs, target=target).run(feeds)
            for ours, theirs in zip(got, want, strict=True):
                comparison_for(op_type)(ours, np.asarray(theirs, object if isinstance(theirs, bytes) else None))
    if not isinstance(want, Exception):
        contradictions, vaguer = compare_shapes(graph, {name: np.shape(x) for name, x in zip(outputs, want)})
        assert not contradictions, contradictions
        assert not (vaguer and knowledge in ("static", "symbolic")), vaguer
    return not isinstance(want, Exception)


@pytest.mark.parametrize("op_type", sorted(DRAWS))
def test_op(op_type):
    wanted = [*KNOWLEDGE] * ROUNDS
    for seed in range(20 * len(wanted)):
        try:
            if check_draw(op_type, seed, wanted[-1]):
                wanted.pop()
        except BaseException as error:
            error.add_note(f"seed {seed}, {wanted[-1]}: {DRAWS[op_type](Dice(op_type, seed))!r:.1500}")
            raise
        if not wanted:
            return
    pytest.fail("TensorFlow accepted too few of the draws")
