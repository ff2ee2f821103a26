"""Inferred shapes against TensorFlow's, on every tensor of the shared cases."""

from pathlib import Path

import pytest

from graphkiln.dialects.tf.graph import DATAFLOW_OPS
from graphkiln.dialects.tf.lowering.registry import lowerings
from graphkiln.frontend.readers import read_model
from support.shapes import compare_shapes

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow")

CASES = Path(__file__).resolve().parents[4] / "shared" / "cases"
KNOWN_OPS = {*lowerings(), *DATAFLOW_OPS, "Variable", "VariableV2", "Assign", "AssignAdd", "AssignSub"}


def graph_of(case):
    """The graph without its recorded shapes, which TensorFlow would trust instead of inferring them."""
    model = read_model(next(path for path in case.iterdir() if "model" in path.name))
    graph_def = tf.compat.v1.GraphDef.FromString(
        (model.meta_graphs[0].graph_def if model.meta_graphs else model.content).SerializeToString()
    )
    for node in graph_def.node:
        node.attr.pop("_output_shapes", None)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


@pytest.mark.skipif(not CASES.is_dir(), reason="needs the shared cases")
@pytest.mark.parametrize("folder", ["numeric", "trained", "batching", "host"])
def test_never_contradictory_and_as_precise(folder):
    cases = sorted(path.parent for path in (CASES / folder).glob("*/case.json"))
    assert cases
    faults = []
    for case in cases:
        graph = graph_of(case)
        contradictions, vaguer = compare_shapes(graph)
        graph_def = graph.as_graph_def()
        nodes = [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]
        has_all_ops = all(node.op in KNOWN_OPS for node in nodes)
        faults += [f"{case.name}: {fault}" for fault in contradictions + vaguer[:2] * has_all_ops]
    assert not faults, "\n".join(faults)
