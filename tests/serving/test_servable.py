"""A loaded version's signatures, without a server around them."""

import asyncio

import numpy as np
import pytest

import graphkiln as gk
from graphkiln._formats.record_streams import framed
from graphkiln._serving.protocol.messages import decode, serving_class
from graphkiln._serving.server.metrics import Metrics
from graphkiln._serving.server.prediction_service import PredictionService
from graphkiln._serving.server.servable import LoadOptions, load_servable
from graphkiln._serving.server.warmup import warm_up
from support.graph_builder import Graph
from support.serving import outputs_of, predict_request, saved_model, write_version

pytestmark = pytest.mark.long


def loaded(folder, *, has_state=False, **options):
    """The signatures' keys are not the names of nodes, and only the default one has `x` and `scale`."""
    g = Graph()
    x, scale, other = g.placeholder("a", []), g.placeholder("b", []), g.placeholder("c", [])
    result = g.op("AssignAdd", g.ref_variable("count", 0), other) if has_state else g.op("Neg", other)
    signatures = {
        "serving_default": ("predict", {"x": x, "scale": scale}, {"y": g.op("Mul", x, scale)}),
        "other": ("predict", {"z": other}, {"y": result}),
    }
    path = write_version(folder, 1, saved_model(g, signatures, ["count/init"] * has_state), "saved_model.pb")
    return load_servable("m", 1, path, LoadOptions(compile=options), Metrics())


def predict(servable, feeds, **spec):
    request = predict_request("m", {name: np.float32(value) for name, value in feeds.items()}, **spec)
    reply = asyncio.run(PredictionService(1 << 20).predict(servable, request, None))
    return outputs_of(decode("PredictResponse", reply))["y"].tolist()


@pytest.mark.parametrize("has_state", [False, True])
def test_shapes_and_constants_go_to_the_signatures_that_have_those_inputs(tmp_path, has_state):
    servable = loaded(tmp_path, has_state=has_state, shapes={"x": [None]}, constants={"scale": 3})
    assert predict(servable, {"x": [1, 2]}) == [3, 6]
    assert predict(servable, {"z": 5}, signature_name="other") == (5 if has_state else -5)


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("options", [{"shapes": {"typo": [None]}}, {"constants": {"typo": 3}}], ids=str)
def test_a_name_that_no_signature_has_is_refused(tmp_path, has_state, options):
    with pytest.raises(gk.errors.InvalidArgumentError, match="typo"):
        loaded(tmp_path, has_state=has_state, **options)


def test_results_past_protobufs_limit_are_refused(tmp_path):
    servable = loaded(tmp_path)
    servable.signatures["other"]._runner.run = lambda _: [np.broadcast_to(np.float32(1), (1 << 29,))]
    with pytest.raises(gk.errors.ResourceExhaustedError, match="2,147,483,648 bytes, and a gRPC reply must be under"):
        predict(servable, {"z": 5}, signature_name="other")


def test_a_warm_up_record_of_a_kind_that_cannot_be_replayed_is_refused(tmp_path):
    (extra := tmp_path / "assets.extra").mkdir()
    record = serving_class("PredictionLog")(session_run_log={}).SerializeToString()
    (extra / "tf_serving_warmup_requests").write_bytes(framed(record))
    with pytest.raises(gk.errors.UnimplementedError, match="Unsupported log_type for warmup: session_run_log"):
        warm_up(None, tmp_path, None, 1)
