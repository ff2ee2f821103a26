"""Boosted trees against a plain walk, and decision forests against TensorFlow Decision Forests 1.12's answers."""

from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.runtime.host.trees.messages import parsed
from support.graph_builder import Graph

FORESTS = np.load(Path(__file__).with_name("decision_forests.npz"))
FEATURES = ["numerical", "boolean", "categorical"]
EDGES = np.float32([-1, -0.5, 0, 0.25, 1, 2])


def drawn_ensemble(trees, logits, depth, thresholds=range(-1, 6)):
    """Unbalanced trees over a bucketised vector and a matrix of three columns."""
    rng, ensemble = np.random.default_rng(trees), parsed("TreeEnsemble", b"", "")

    def add(tree, levels):
        number, node = len(tree.nodes), tree.nodes.add()
        if not levels:
            values = rng.normal(size=logits).tolist()
            node.leaf.MergeFrom(
                type(node.leaf)(**{"vector": {"value": values}} if logits > 1 else {"scalar": values[0]})
            )
            return number
        split, field = [(node.bucketized_split, "threshold"), (node.categorical_split, "value")][rng.random() < 0.3]
        split.feature_id, split.dimension_id = [(0, 0), (1, 0), (1, 1), (1, 2)][rng.integers(4)]
        setattr(split, field, int(rng.choice(thresholds)))
        split.left_id, split.right_id = (add(tree, n) for n in rng.permutation([levels - 1, min(levels - 1, 1)]))
        return number

    for _ in range(trees):
        add(ensemble.trees.add(), rng.integers(depth + 1))
        ensemble.tree_weights.append(rng.random())
    return ensemble


def walked(ensemble, x, codes, logits):
    sums = np.zeros((len(x), logits))
    for row, features in enumerate(zip(np.searchsorted(EDGES[:-1], np.nan_to_num(x, nan=-9))[:, None], codes)):
        for tree, weight in zip(ensemble.trees, ensemble.tree_weights):
            node = tree.nodes[0]
            while (kind := node.WhichOneof("kind")) != "leaf":
                split = getattr(node, kind)
                value = features[split.feature_id][split.dimension_id]
                is_left = value <= split.threshold if kind == "bucketized_split" else value == split.value
                node = tree.nodes[split.left_id if is_left else split.right_id]
            sums[row] += weight * np.array(node.leaf.vector.value or node.leaf.scalar)
    return sums


def serving_graph(ensemble, logits=1):
    g = Graph()
    trees, streams = g.op("BoostedTreesEnsembleResourceHandleOp"), g.op("BoostedTreesQuantileStreamResourceHandleOp")
    made = g.op("BoostedTreesCreateQuantileStreamResource", streams, g.const(0.1), g.const(1, np.int64))
    filled = g.op("BoostedTreesQuantileStreamResourceDeserialize", streams, [g.const(EDGES)], after=[made])
    serialized = g.const(ensemble.SerializeToString(), object)
    g.op("BoostedTreesCreateEnsemble", trees, g.const(0, np.int64), serialized, name="init", after=[filled])
    edges = g.op("BoostedTreesQuantileStreamResourceGetBucketBoundaries", streams, num_features=1)
    buckets = g.op("BoostedTreesBucketize", [g.placeholder("x", [None])], [edges])
    g.op(
        "BoostedTreesPredict",
        trees,
        [buckets, g.placeholder("codes", [None, 3], np.int32)],
        logits_dimension=logits,
        name="y",
    )
    return g.proto


def compiled(ensemble, logits=1, **options):
    return gk.compile(serving_graph(ensemble, logits), ["x", "codes"], ["y"], init=["init"], **options)


def rows(count=21):
    rng = np.random.default_rng(0)
    x = np.concatenate([EDGES, [np.nan, np.inf, -np.inf], rng.normal(size=count)]).astype(np.float32)[:count]
    return x, rng.integers(-1, 6, (count, 3), np.int32)


@pytest.mark.parametrize(
    ("target", "trees", "logits", "depth", "thresholds"),
    [
        ("cpu", 150, 1, 12, range(6)),
        ("cpu", 9, 3, 40, [-(2**31), -1, 2, 2**31 - 1]),
        ("ptx-sim", 5, 2, 3, range(6)),
        ("reference", 70, 1, 4, [0, 3, 2**30]),
        ("reference", 3, 1, 0, [0]),
        ("reference", 0, 2, 0, [0]),
    ],
)
def test_frozen_trees_are_weights(target, trees, logits, depth, thresholds):
    ensemble = drawn_ensemble(trees, logits, depth, thresholds)
    model = compiled(ensemble, logits, target=target)
    assert "prim.host" not in model.ir("prim")
    for given in (rows(), rows(0)):
        np.testing.assert_allclose(model(*given), walked(ensemble, *given, logits), 1e-5, 1e-5)


def test_a_session_reads_the_trees_from_the_host():
    ensemble, (x, codes) = drawn_ensemble(70, 2, 5), rows()
    with gk.Session(serving_graph(ensemble, 2)) as session:
        with pytest.raises(gk.errors.NotFoundError, match="does not exist; run its initializer"):
            session.run("y:0", {"x:0": x, "codes:0": codes})
        session.run("init")
        np.testing.assert_allclose(
            session.run("y:0", {"x:0": x, "codes:0": codes}), walked(ensemble, x, codes, 2), 1e-5, 1e-5
        )


@pytest.mark.filterwarnings("error")
def test_trees_batch_and_are_saved(tmp_path):
    ensemble = drawn_ensemble(70, 1, 3)
    model = compiled(ensemble, batching=gk.Batching(8))
    model.save(tmp_path / "trees.kiln")
    for each in (model, gk.load(tmp_path / "trees.kiln")):
        np.testing.assert_allclose(each(*rows(5)), walked(ensemble, *rows(5), 1), 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"left_id": 0}, "node 0 leads to node 0, which is reached twice"),
        ({"right_id": 3}, "leads to node 3, which is not one of its 3"),
        ({"right_id": -1}, "leads to node -1"),
        ({"feature_id": 2}, "splits on feature 2 of 2"),
        ({"dimension_id": 1}, "dimension 1 of feature 0, which has 1"),
        ({"logits": 2}, "the leaves have 1 logits, not 2"),
    ],
)
def test_a_damaged_ensemble_is_refused(damage, message):
    split, ensemble = {"left_id": 1, "right_id": 2} | damage, parsed("TreeEnsemble", b"", "")
    logits = split.pop("logits", 1)
    ensemble.trees.add(nodes=[{"bucketized_split": split}, {"leaf": {"scalar": 1}}, {"leaf": {"scalar": 2}}])
    ensemble.tree_weights.append(1)
    with pytest.raises(gk.errors.InvalidArgumentError, match=message):
        compiled(ensemble, logits, target="reference")(*rows())


def forest_graph(name, folder):
    for key in (key for key in FORESTS if key.startswith(f"{name}/")):
        (folder / f"m_{Path(key).name}").write_bytes(FORESTS[key].tobytes())
    g = Graph()
    handle = g.op("SimpleMLCreateModelResource")
    g.op("SimpleMLLoadModelFromPathWithHandle", handle, g.const(bytes(folder), object), file_prefix="m_", name="init")
    features = [g.placeholder(key, (None, FORESTS[key].shape[1]), FORESTS[key].dtype) for key in FEATURES]
    no_sets = g.const([], np.int32), g.const([0], np.int64), g.const([0], np.int64)
    g.op(
        "SimpleMLInferenceOpWithHandle", *features, *no_sets, handle, dense_output_dim=FORESTS[name].shape[1], name="y"
    )
    return g.proto


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("binary", "ptx-sim"),
        ("classes", "cpu"),
        ("ranking", "reference"),
        ("votes", "reference"),
        ("mean", "reference"),
    ],
)
def test_decision_forests(name, target, tmp_path):
    graph, feeds = forest_graph(name, tmp_path), {f"{key}:0": FORESTS[key] for key in FEATURES}
    model = gk.compile(graph, list(feeds), ["y:0"], init=["init"], target=target, allow_read=tmp_path)
    assert "prim.host" not in model.ir("prim")
    with gk.Session(graph, target="reference", allow_read=tmp_path) as session:
        session.run("init")
        unfrozen, labels = session.run(["y:0", "y:1"], feeds)
    for found in (model.run(feeds)[0], unfrozen):
        np.testing.assert_allclose(found, FORESTS[name], 1e-5, 1e-6)
    assert labels.tolist() == FORESTS[f"{name}.labels"].tolist()


OBLIQUE_SPLIT = b"\6\0\0\0\x1a\4\x1a\2\x3a\0"


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda nodes: nodes[:-3], gk.errors.DataLossError, "is truncated"),
        (lambda nodes: nodes[:8], gk.errors.DataLossError, "end within tree 0"),
        (lambda nodes: nodes[:8] + OBLIQUE_SPLIT + nodes[8:], gk.errors.UnimplementedError, "oblique splits"),
    ],
)
def test_a_forest_that_cannot_run_says_why(change, error, message, tmp_path):
    graph, nodes = forest_graph("mean", tmp_path), tmp_path / "m_nodes-00000-of-00001"
    nodes.write_bytes(change(nodes.read_bytes()))
    with pytest.raises(error, match=message):
        gk.compile(graph, FEATURES, ["y:0"], init=["init"], target="reference", allow_read=tmp_path)
