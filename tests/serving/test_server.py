"""Requests to a real server, with several models in its config."""

import gzip
import json
import re
import shutil
import socket
import subprocess

import grpc
import numpy as np
import pytest

import graphkiln as gk
from graphkiln._formats.record_streams import framed
from graphkiln._serving.protocol.messages import serving_class
from support.graph_builder import Graph, endless_loop, shape_attr
from support.serving import HOST, MODELS, PREDICTION, Server, predict_request, saved_model, wait_until, write_version

LIMIT = 1 << 20


def half_plus(offset):
    g = Graph()
    x, examples = g.placeholder("x", [None, 1]), g.placeholder("examples", [None], object)
    parsed = g.op(
        "ParseExample", examples, g.const([], object), [], [g.const(b"x", object)], [g.const([])],
        sparse_types=(), dense_shapes=(shape_attr([1]),),
    )  # fmt: skip
    y, parsed_y = (g.op("AddV2", g.op("Mul", v, g.const(0.5)), g.const(offset)) for v in (x, parsed))
    labels = g.op("AsString", parsed, precision=0)
    return saved_model(
        g,
        {
            "serving_default": ("predict", {"x": x}, {"y": y}),
            "both": ("predict", {"x": x}, {"y": y, "negated": g.op("Neg", y)}),
            "regress": ("regress", {"inputs": examples}, {"outputs": parsed_y}),
            "classify": ("classify", {"inputs": examples}, {"classes": labels, "scores": parsed_y}),
        },
    )


def counter():
    g = Graph()
    count, step = g.ref_variable("count", 0), g.placeholder("step", [])
    signatures = {"get": ({}, g.op("Identity", count)), "add": ({"step": step}, g.op("AssignAdd", count, step))}
    return saved_model(g, {k: ("predict", x, {"count": y}) for k, (x, y) in signatures.items()}, init=["count/init"])


def centred():
    g = Graph()
    x = g.placeholder("x", [None])
    g.op("Sub", x, g.op("Mean", x, g.const(0, np.int32), name="mean"), name="y")
    return g


def write_warmup(version, x):
    """The first record has no log type, and is skipped."""
    entry = serving_class("PredictionLog")(predict_log={"request": predict_request("m", {"x": x})})
    (version / "assets.extra").mkdir()
    (version / "assets.extra" / "tf_serving_warmup_requests").write_bytes(
        framed(b"") + framed(entry.SerializeToString())
    )
    return version


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def server(root):
    write_version(root / "half", 1, half_plus(2), "saved_model.pb")
    write_warmup(write_version(root / "half", "002", half_plus(3), "saved_model.pb"), np.float32([[1]]))
    write_version(root / "counter", 1, counter(), "saved_model.pb")
    write_version(root / "centred", 1, centred())
    write_version(root / "loop", 1, endless_loop())
    write_version(root / "unlisted", 1, centred())
    (root / "mounted" / "lost+found").mkdir(parents=True)
    names = ("counter", "centred", "loop", "missing", "mounted")
    entries = [f'config {{ name: "{name}" base_path: "{name}" }}' for name in names]
    entries.append('config { name: "half" base_path: "half" model_version_policy { all {} }')
    entries.append('version_labels { key: "stable" value: 1 } }')
    (root / "config").write_text(f"model_config_list {{ {' '.join(entries)} }}")
    flags = ["--enable_batching", f"--max_request_bytes={LIMIT}", "--file_system_poll_wait_seconds=0.05"]
    flags += ["--use_alts_credentials=false", "--tensorflow_inter_op_parallelism=-1"]
    with Server(f"--model_config_file={root / 'config'}", *flags) as started:
        yield started
        assert "Traceback" not in started.log


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **options)
    return f"{raised.value.code().name}: {raised.value.details()}"


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl(server):
    url = f"http://{HOST}:{server.rest_port}/v1/models/half/versions/1:predict"
    command = ["curl", "-sS", "--noproxy", "*", "-d", '{"instances": [1.0, 2.0, 5.0]}', "-X", "POST", url]
    assert json.loads(subprocess.check_output(command)) == {"predictions": [2.5, 3.0, 4.5]}


def test_rest_predict(server):
    assert server.rest("half:predict", {"inputs": {"x": [[2]]}}) == (200, {"outputs": [[4.0]]})
    assert server.rest("half/labels/stable:predict", {"instances": [[2]]}) == (200, {"predictions": [[3.0]]})
    both = server.rest("half:predict", {"signature_name": "both", "instances": [{"x": [2]}]})
    assert both == (200, {"predictions": [{"y": [4.0], "negated": [-4.0]}]})
    zipped = server.rest("half:predict", gzip.compress(b'{"inputs": [[0]]}'), headers={"Content-Encoding": "gzip"})
    assert zipped == (200, {"outputs": [[3.0]]})
    assert server.rest("half:predict", {"inputs": [[2]] * 200_000}) == (200, {"outputs": [[4.0]] * 200_000})


def test_rest_classify_and_regress_with_a_context(server):
    body = {"context": {"x": 8.0}, "examples": [{"x": 2.0}, {}]}
    assert server.rest("half:regress", body | {"signature_name": "regress"}) == (200, {"results": [4.0, 7.0]})
    results = [[["2", 4.0]], [["8", 7.0]]]
    assert server.rest("half:classify", body | {"signature_name": "classify"}) == (200, {"results": results})


def test_status_and_metadata(server):
    ok = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert server.rest("half") == (200, {"model_version_status": [{"version": "2", **ok}, {"version": "1", **ok}]})
    _, metadata = server.rest("centred/versions/1/metadata")
    assert metadata["model_spec"] == {"name": "centred", "signature_name": "", "version": "1"}
    shape = {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}
    inputs = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]
    assert inputs == {"x:0": {"name": "x:0", "dtype": "DT_FLOAT", "tensor_shape": shape}}


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("nope:predict", {"inputs": 1}, 404, "Servable not found for request: Latest(nope)"),
        ("half/versions/3:predict", {"inputs": 1}, 404, "Servable not found for request: Specific(half, 3)"),
        ("nope", None, 404, "Could not find any versions of model nope"),
        ("half/versions/3", None, 404, "Could not find version 3 of model half"),
        ("unlisted:predict", {"inputs": [1]}, 404, "Servable not found"),
        ("..%2Funlisted:predict", {"inputs": [1]}, 404, "Latest(../unlisted)"),
        ("half/versions/../../unlisted/1:predict", {"inputs": [1]}, 400, "Malformed request: POST"),
        (f"half/versions/{'9' * 5000}", None, 400, "Failed to convert version"),
        ("half:predict", None, 400, "Malformed request: GET /v1/models/half:predict"),
        ("half:predict", b"{", 400, "JSON Parse error"),
        ("half:predict", b"[" * LIMIT, 400, "nested too deeply"),
        ("half:predict", {"signature_name": "\ud800", "inputs": 1}, 400, "not found in signature def"),
        ("half:predict", {"inputs": [[1, 2]]}, 400, "must have shape [?,1], got [1,2]"),
        ("half:regress", {"examples": [{"x": 1.0}]}, 400, "No regression inputs found"),
        ("half:regress", {"signature_name": "regress", "examples": [{"x": 1}]}, 400, "Data types don't match"),
        ("half:classify", {"signature_name": "s", "examples": [{}]}, 400, "No signature was found with the name: s"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_rest_errors(server, path, body, status, message):
    found, reply = server.rest(path, body)
    assert (found, message in reply["error"]) == (status, True), reply


def test_a_large_body_is_refused_before_it_is_sent_or_unpacked(server):
    status, reply = server.rest("half:predict", method="POST", headers={"Content-Length": str(LIMIT + 1)})
    assert (status, reply) == (413, {"error": f"the request is larger than the limit of {LIMIT} bytes"})
    zipped = {"Content-Encoding": "gzip"}
    assert server.rest("half:predict", gzip.compress(b" " * 20 * LIMIT), headers=zipped)[0] == 413


def test_stalled_and_garbled_clients_disturb_nobody(server):
    head = b"POST /v1/models/half:predict HTTP/1.1\r\nHost: h\r\nContent-Length: 99\r\n\r\n{"
    clients = [socket.create_connection((HOST, server.rest_port)) for _ in range(40)]
    for number, client in enumerate(clients):
        client.sendall(head if number else b"\x16\x03\x01 not HTTP\r\n\r\n")
    assert server.rest("half:predict", {"inputs": [[2]]}) == (200, {"outputs": [[4.0]]})
    for client in clients:
        client.close()
    wait_until(lambda: server.metric(":tensorflow:serving:request_count", model_name="half", status="CANCELLED") == 39)


def test_grpc_predict(server):
    request = predict_request("half", {"x": np.float32([[2]])}, ["negated"], signature_name="both")
    response = server.call(PREDICTION + "Predict", request, "PredictResponse")
    assert {name: list(tensor.float_val) for name, tensor in response.outputs.items()} == {"negated": [-4]}
    assert (response.model_spec.version.value, response.model_spec.signature_name) == (2, "both")
    for spec in ({"version": {"value": 1}}, {"version_label": "stable"}):
        assert server.predict("half", {"x": np.float32([[2]])}, **spec)["y"].tolist() == [[3]]


def test_grpc_errors(server):
    x = np.float32([[2]])
    for feeds, options, expected in [
        ({"x": x}, {"signature_name": "s"}, 'FAILED_PRECONDITION: Serving signature key "s" not found.'),
        ({"x": x, "z": x}, {}, "INVALID_ARGUMENT: input size does not match signature"),
        ({"z": x}, {}, "INVALID_ARGUMENT: input tensor alias not found in signature: z"),
        ({"x": x}, {"output_filter": ["z"]}, "INVALID_ARGUMENT: output tensor alias not found in signature"),
        ({"x": np.float64(x)}, {}, "INVALID_ARGUMENT: Expects arg 'x' to be float but double is provided"),
        ({"x": np.broadcast_to(x, (10**9, 1))}, {}, "INVALID_ARGUMENT: tensor parsing error: x: the shape"),
        ({"x": np.ones((LIMIT, 1), np.float32)}, {}, "RESOURCE_EXHAUSTED"),
        ({"x": x}, {"version": {"value": 0}}, "NOT_FOUND: Servable not found for request: Specific(half, 0)"),
    ]:
        assert refusal(server.predict, "half", feeds, **options).startswith(expected)
    assert refusal(server.call, PREDICTION + "Predict", b"\xff", "PredictResponse").startswith("INVALID_ARGUMENT")
    reload = MODELS + "HandleReloadConfigRequest"
    assert refusal(server.call, reload, b"", "ReloadConfigResponse").startswith("PERMISSION_DENIED")


def test_a_deadline_stops_the_model(server):
    assert refusal(server.predict, "loop", {"x": np.int32(1)}, timeout=0.3).startswith("DEADLINE_EXCEEDED")
    assert server.predict("loop", {"x": np.int32(0)}) == {"y:0": 0}
    wait_until(lambda: server.metric("graphkiln_run_seconds_sum", model_name="loop") > 0.01)


def test_signatures_share_state_and_warming_leaves_it_alone(server):
    answers = [server.rest("counter:predict", {"signature_name": "add", "inputs": 2})[1] for _ in range(2)]
    assert answers == [{"outputs": 2}, {"outputs": 4}]
    assert server.predict("counter", {}, signature_name="get") == {"count": 4}


def test_the_log_and_the_metrics_tell_what_is_batched(server):
    assert "signature serving_default: requests run unbatched: node 'mean' (Mean) combines the rows" in server.log
    rows = server.metric("graphkiln_batch_rows_sum", model_name="half", signature="both")
    server.rest("half:predict", {"signature_name": "both", "inputs": [[1], [2], [3]]})
    assert server.metric("graphkiln_batch_rows_sum", model_name="half", signature="both") == rows + 3
    assert server.metric("graphkiln_batch_fill_ratio_sum", signature="both") == pytest.approx((rows + 3) / 1000)
    assert server.metric("graphkiln_queue_wait_seconds_count", signature="both") >= 1
    server.rest("never-configured")
    assert b"never-configured" not in server.http("/monitoring/prometheus/metrics")[1]


def test_metrics_are_spelled_as_tensorflow_servings(server):
    examples = server.metric(":tensorflow:serving:request_example_count_total", model="half")
    server.rest("half:regress", {"signature_name": "regress", "examples": [{"x": 2.0}] * 3})
    assert server.metric(":tensorflow:serving:request_example_count_total", model="half") == examples + 3
    assert server.metric(":tensorflow:serving:request_example_counts_sum", model="half") == examples + 3
    assert server.metric(":tensorflow:serving:runtime_latency_count", API="Regress", runtime="TF1") >= 1
    text = server.http("/monitoring/prometheus/metrics")[1].decode()
    assert "# TYPE :tensorflow:serving:request_count counter\n" in text
    for name in ("request_latency", "runtime_latency"):
        assert {"10", "32.4", "1.27482e+06", "+Inf"} < set(re.findall(rf'{name}_bucket.*le="(.*?)"', text))


def test_a_long_header_is_taken(server):
    assert server.rest("half", headers={"Authorization": "x" * 60_000})[0] == 200


@pytest.mark.parametrize("name", ["missing", "mounted"])
def test_a_base_path_without_versions_is_awaited(server, root, name):
    assert server.rest(name)[0] == 404
    write_version(root / name, 1, centred())
    wait_until(lambda: server.states(name) == {1: "AVAILABLE"})


def test_broken_versions_leave_the_old_one_serving(server, root):
    write_version(root / "centred", 2, centred().proto.SerializeToString()[:-9])
    write_warmup(write_version(root / "staging", 3, centred()), np.int32([1])).rename(root / "centred" / "3")
    gk.compile(centred().proto).save(root / "compiled")
    write_version(root / "centred", 4, (root / "compiled").read_bytes())
    wait_until(lambda: server.states("centred") == {1: "AVAILABLE", 2: "END", 3: "END", 4: "END"})
    messages = [version["status"]["error_message"] for version in server.rest("centred")[1]["model_version_status"]]
    assert (
        "--allow_kiln_files" in messages[0] and "warm-up request 1 failed" in messages[1] and "damaged" in messages[2]
    )
    assert server.rest("centred:predict", {"instances": [1, 3]}) == (200, {"predictions": [-1, 1]})


def test_a_port_in_use_is_one_clear_error(server, root):
    command = [*server.process.args[:4], root / "unlisted", f"--port={server.grpc_port}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and f"cannot listen on {server.address}" in result.stderr
    assert "Traceback" not in result.stderr
