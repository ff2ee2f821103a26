"""Trees grow as they do in TensorFlow 2.8, whose results for these very graphs and runs are in `grown.npz`."""

from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.runtime.host.trees.messages import parsed
from support.graph_builder import Graph

ROWS, FEATURES, BUCKETS, SPLITS = 300, 3, 8, 7
RUNS = ["init", "sketch", "sketch", "flush", "center", "center", *["grow"] * 8]
RECIPES = {
    "by_feature": {"logits": 0, "pruning": 2, "penalties": (0.5, 0.1, 9, 0), "evenly": True},
    "categories": {"logits": 1, "pruning": 1, "penalties": (0, 0.1, 2, 20), "evenly": False},
    "two_logits": {"logits": 2, "pruning": 2, "penalties": (0, 0.5, 6, 10), "evenly": False},
}


def training_graph(logits, pruning, penalties, evenly):
    """Least squares, with each row's place cached between steps. With 0 `logits`, it has the first versions of ops."""
    g, rng, width = Graph(), np.random.RandomState(0), max(logits, 1)
    x = rng.randn(FEATURES, ROWS).round(2)
    labels = np.stack([x[0] + np.sin(3 * x[1]) + 2, x[2] * x[0]], 1)[:, :width]
    columns, penalties, sizes = [g.const(c) for c in x], [g.const(p) for p in penalties], {"max_splits": SPLITS}
    trees, streams = g.op("BoostedTreesEnsembleResourceHandleOp"), g.op("BoostedTreesQuantileStreamResourceHandleOp")
    starts = [np.zeros((ROWS, width), np.float32), np.zeros(ROWS, np.int32), np.full(ROWS, -1, np.int32)]
    cache = [g.resource_variable(f"cache{i}", start, start.dtype) for i, start in enumerate(starts)]
    made = g.op(
        "BoostedTreesCreateQuantileStreamResource", streams, g.const(0.2), g.const(FEATURES, np.int64), max_elements=999
    )
    after = [made, *(f"cache{i}/init" for i in range(3))]
    g.op("BoostedTreesCreateEnsemble", trees, g.const(0, np.int64), g.const(b"", object), name="init", after=after)
    summaries = g.op("BoostedTreesMakeQuantileSummaries", columns, g.const(rng.randint(0, 4, ROWS)), g.const(0.1))
    g.op("BoostedTreesQuantileStreamResourceAddSummaries", streams, summaries, name="sketch")
    g.op(
        "BoostedTreesQuantileStreamResourceFlush",
        streams,
        g.const(BUCKETS, np.int64),
        generate_quantiles=evenly,
        name="flush",
    )
    edges = g.op("BoostedTreesQuantileStreamResourceGetBucketBoundaries", streams, num_features=FEATURES, name="edges")
    buckets = g.op("BoostedTreesBucketize", columns, edges)
    old, *places = (g.read(variable, start.dtype) for variable, start in zip(cache, starts))
    gained, *places = g.op("BoostedTreesTrainingPredict", trees, *places, buckets, logits_dimension=width)
    new = g.op("Add", old, gained)
    stored = [g.op("AssignVariableOp", *pair) for pair in zip(cache, [new, *places])]
    hessians = g.const(np.tile([1, 0.25, 0.25, 1][: width**2], (ROWS, 1)))
    given = places[1], g.op("Sub", new, g.const(labels)), hessians
    centring = trees, g.const([[-1]]), g.const([[2]]), *penalties[:2]
    g.op("BoostedTreesCenterBias", *centring, name="center") if width == 1 else g.op("NoOp", name="center")
    layer, ids = g.op("BoostedTreesGetEnsembleStates", trees)[-1], g.const(range(FEATURES), np.int32)
    options = g.const(3, np.int32), g.const(0.5)
    if logits:
        matrices = [g.op("ExpandDims", column, g.const(1, np.int32)) for column in buckets]
        stats = [g.op("BoostedTreesAggregateStats", *given, m, num_buckets=BUCKETS, **sizes) for m in matrices]
        kinds = g.const([b"inequality", b"equality" if pruning == 1 else b"inequality", b"inequality"], object)
        found = g.op(
            "BoostedTreesCalculateBestFeatureSplitV2", layer, stats, kinds, ids, *penalties, logits_dimension=width
        )
        found = [[found[i]] for i in (2, 3, 0, 1, 4, 5, 6, 7)]
        options += (g.const(pruning, np.int32),)
        g.op("BoostedTreesUpdateEnsembleV2", trees, *found, *options, logits_dimension=width, name="grow", after=stored)
    else:
        stats = g.op(
            "Unpack", g.op("BoostedTreesMakeStatsSummary", *given, buckets, num_buckets=BUCKETS, **sizes), num=FEATURES
        )
        found = g.op("BoostedTreesCalculateBestGainsPerFeature", layer, stats, *penalties, **sizes)
        found = [found[i : i + FEATURES] for i in range(0, len(found), FEATURES)]
        g.op(
            "BoostedTreesUpdateEnsemble", trees, ids, *found, *options, pruning_mode=pruning, name="grow", after=stored
        )
    g.op("BoostedTreesSerializeEnsemble", trees, name="saved")
    return g.proto


def fields_of(message, path=""):
    for field, value in message.ListFields():
        for i, item in enumerate(value if hasattr(value, "extend") else [value]):
            yield from (
                fields_of(item, f"{path}.{field.name}{i}")
                if field.message_type
                else [(f"{path}.{field.name}{i}", item)]
            )


@pytest.mark.parametrize(
    ("name", "target"), [("by_feature", "reference"), ("categories", "reference"), ("two_logits", "cpu")]
)
def test_an_ensemble_grows_as_in_tensorflow(name, target):
    recorded = np.load(Path(__file__).with_name("grown.npz"))
    with gk.Session(training_graph(**RECIPES[name]), target=target) as session:
        for step in RUNS:
            session.run(step)
        edges, (stamp, ensemble) = session.run([[f"edges:{i}" for i in range(FEATURES)], ["saved:0", "saved:1"]])
    np.testing.assert_array_equal(np.concatenate(edges), recorded[f"{name}.edges"])
    assert stamp == recorded[f"{name}.stamp"]
    ours, theirs = (dict(fields_of(parsed("TreeEnsemble", x, ""))) for x in (ensemble, recorded[name].tobytes()))
    assert ours == pytest.approx(theirs, rel=1e-4, abs=1e-6)
