"""The `tensorflow-serving-api` package, and curl, against the serving models in ../shared."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.serving import HOST, Server

CASES = Path(__file__).resolve().parents[3] / "shared" / "cases"
SERVED = sorted([*CASES.glob("*/serving__*"), *CASES.glob("host/tfx__taxi_classify")])

pytestmark = [pytest.mark.oracle, pytest.mark.skipif(not SERVED, reason="needs the shared cases")]
tf = pytest.importorskip("tensorflow")
pytest.importorskip("tensorflow_serving")

from google.protobuf.json_format import MessageToDict  # noqa: E402
from tensorflow_serving.apis import (  # noqa: E402
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

HALF_PLUS_TWO = "serving__half_plus_two_cpu_regress_x_to_y2"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = tmp_path_factory.mktemp("serving") / "config"
    entries = (f'config {{ name: "{case.name}" base_path: "{case / "saved_model"}" }}' for case in SERVED)
    config.write_text(f"model_config_list {{ {' '.join(entries)} }}")
    with Server(f"--model_config_file={config}") as started:
        yield started


@pytest.fixture
def stub(server):
    return prediction_service_pb2_grpc.PredictionServiceStub(server.channel)


def curl(server, path, body):
    url = f"http://{HOST}:{server.rest_port}/v1/models/{path}"
    return json.loads(subprocess.check_output(["curl", "-sS", "--noproxy", "*", "-d", json.dumps(body), url]))


def as_json(example):
    lists = {key: getattr(f, f.WhichOneof("kind") or "float_list").value for key, f in example.features.feature.items()}
    return {key: [v.decode() if isinstance(v, bytes) else v for v in values] for key, values in lists.items()}


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize("folder", SERVED, ids=lambda folder: folder.name)
def test_tensorflows_answers_by_every_method(server, stub, folder):
    case, data = json.loads((folder / "case.json").read_text()), np.load(folder / "data.npz")
    spec = {"name": folder.name, "signature_name": case.get("signature", "")}
    expected = {name: data[f"out_{i}"] for i, name in enumerate(case["outputs"])}

    def check(found, wanted):
        if wanted.dtype.kind == "S":
            np.testing.assert_array_equal(np.array(found, "S"), wanted)
        else:
            np.testing.assert_allclose(np.reshape(found, wanted.shape), wanted, case["rtol"], case["atol"])

    feeds = {name: tf.make_tensor_proto(data[f"in_{i}"]) for i, name in enumerate(case["inputs"])}
    response = stub.Predict(predict_pb2.PredictRequest(model_spec=spec, inputs=feeds), 120)
    for name, wanted in expected.items():
        check(tf.make_ndarray(response.outputs[name]), wanted)
    if data["in_0"].dtype.kind != "S":
        return

    examples = list(map(tf.train.Example.FromString, data["in_0"]))
    request = {"model_spec": spec, "input": {"example_list": {"examples": examples}}}
    body = {"signature_name": spec["signature_name"], "examples": list(map(as_json, examples))}
    if "outputs" in expected:
        regressions = stub.Regress(regression_pb2.RegressionRequest(**request), 120).result.regressions
        check([regression.value for regression in regressions], expected["outputs"])
        check(curl(server, f"{folder.name}:regress", body)["results"], expected["outputs"])
        return
    classifications = stub.Classify(classification_pb2.ClassificationRequest(**request), 120).result.classifications
    by_grpc = [[(each.label, each.score) for each in row.classes] for row in classifications]
    for results in (by_grpc, curl(server, f"{folder.name}:classify", body)["results"]):
        for name, wanted in expected.items():
            check([[pair[name == "scores"] for pair in row] for row in results], wanted)


def test_multi_inference_with_a_context(stub):
    def example(**values):
        return {"features": {"feature": {key: {"float_list": {"value": [x]}} for key, x in values.items()}}}

    tasks = [
        {
            "model_spec": {"name": HALF_PLUS_TWO, "signature_name": f"{m}_x_to_y"},
            "method_name": f"tensorflow/serving/{m}",
        }
        for m in ("regress", "classify")
    ]
    examples = {"example_list_with_context": {"examples": [example(x=2), example()], "context": example(x=8)}}
    regressed, classified = stub.MultiInference(
        inference_pb2.MultiInferenceRequest(tasks=tasks, input=examples)
    ).results
    assert [each.value for each in regressed.regression_result.regressions] == [3, 6]
    assert [row.classes[0].score for row in classified.classification_result.classifications] == [3, 6]


def test_metadata_is_the_saved_models_and_status_is_available(server, stub):
    from tensorflow.python.tools.saved_model_utils import get_meta_graph_def

    spec = {"name": HALF_PLUS_TWO}
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert stub.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    saved = get_meta_graph_def(str(CASES / "host" / HALF_PLUS_TWO / "saved_model"), "serve").signature_def
    assert dict(signatures.signature_def) == {k: v for k, v in saved.items() if not k.startswith("__")}
    printed = MessageToDict(signatures, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
    assert server.rest(f"{HALF_PLUS_TWO}/metadata")[1]["metadata"]["signature_def"] == printed

    models = model_service_pb2_grpc.ModelServiceStub(server.channel)
    status = models.GetModelStatus(get_model_status_pb2.GetModelStatusRequest(model_spec=spec))
    assert MessageToDict(status, always_print_fields_with_no_presence=True) == server.rest(HALF_PLUS_TWO)[1]
    assert status.model_version_status[0].state == get_model_status_pb2.ModelVersionStatus.AVAILABLE
