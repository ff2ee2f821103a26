"""A real server under load, as its versions and its config change, and as it stops."""

import signal
import socket

import grpc
import numpy as np
import pytest

import graphkiln as gk
from graphkiln._formats.record_streams import framed
from graphkiln._serving.protocol.messages import serving_class
from support.graph_builder import endless_loop
from support.serving import HOST, MODELS, PREDICTION, Server, predict_request, wait_until, write_version
from support.serving.stress import NAME, Stress, tagged_model

FEEDS = {"x": [[5]], "ids": [2]}


def test_each_request_gets_its_own_outcome_while_versions_are_swapped(tmp_path):
    write_version(tmp_path, 1, tagged_model(1))
    flags = [f"--model_name={NAME}", "--enable_batching", "--file_system_poll_wait_seconds=0.05"]
    with Server(tmp_path, *flags) as server:
        stress = Stress(server, tmp_path, requests=1000, swaps=2).run(clients=64)
        assert stress.versions_seen == {1, 2, 3}
        assert stress.outcomes.keys() == {"OK", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED"}
        assert server.metric("graphkiln_queue_wait_seconds_count") > server.metric("graphkiln_run_seconds_count")


def test_a_full_queue_is_503_and_sigterm_answers_what_is_in_flight(tmp_path):
    """The one batch that may wait leaves only when its third row comes, which is after the signal."""
    write_version(tmp_path / "m", 1, tagged_model(1))
    parameters = tmp_path / "batching"
    parameters.write_text(
        "max_batch_size {value: 3} max_enqueued_batches {value: 1} batch_timeout_micros {value: 99999999}"
    )
    flags = ["--enable_batching", f"--batching_parameters_file={parameters}"]
    with Server(tmp_path / "m", *flags) as server:
        bodies = {1: b'{"inputs": {"x": [[ 7 ]], "ids": [1]}}', 2: b'{"inputs": {"x": [[7,7]], "ids": [1]}}'}
        slow = socket.create_connection((HOST, server.rest_port))
        slow.sendall(
            b"POST /v1/models/default:predict HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n" % len(bodies[1])
        )
        predict = server.channel.unary_unary(PREDICTION + "Predict")
        # Of two requests that cannot share a batch, the later is refused, and then the other is known to be waiting.
        requests = {width: predict_request("default", {"x": [[5] * width] * 2, "ids": [2, 2]}) for width in bodies}
        sent = {width: predict.future(request.SerializeToString()) for width, request in requests.items()}
        refused = wait_until(lambda: next((width for width, call in sent.items() if call.done()), None))
        assert sent.pop(refused).code() == grpc.StatusCode.UNAVAILABLE
        status, reply = server.rest("default:predict", {"inputs": {"x": [[1] * 9], "ids": [1]}})
        assert (status, reply["error"]) == (503, "The batch scheduling queue to which this task was submitted is full")

        ((width, waiting),) = sent.items()
        server.process.terminate()
        wait_until(lambda: "draining" in server.log)
        slow.sendall(bodies[width])
        answer = slow.makefile("rb").read()
        assert answer.startswith(b"HTTP/1.1 200") and b'"z:0":[3]' in answer
        assert serving_class("PredictResponse").FromString(waiting.result()).outputs["z:0"].int64_val == [6, 6]
        assert server.process.wait(60) == 0


@pytest.mark.long
@pytest.mark.parametrize(("is_on", "sizes"), [(True, [4, 5, 10]), (False, [10, 10, 10])])
def test_a_versions_own_batching_parameters(tmp_path, is_on, sizes):
    for name, size in {"own": "{value: 4}", "extra": "{value: 5}", "plain": None, "bad": ": 4"}.items():
        version = write_version(tmp_path / name, 1, tagged_model(1))
        if size:
            (folder := version / "assets.extra" if name == "extra" else version).mkdir(exist_ok=True)
            (folder / "batching_params.pbtxt").write_text(f"max_batch_size {size}")
    entries = [f'config {{ name: "{name}" base_path: "{name}" }}' for name in ("own", "extra", "plain")]
    (tmp_path / "config").write_text(f"model_config_list {{ {' '.join(entries)} }}")
    (tmp_path / "batching").write_text("max_batch_size {value: 10}")
    files = [f"--model_config_file={tmp_path / 'config'}", f"--batching_parameters_file={tmp_path / 'batching'}"]
    flags = ["--enable_batching", f"--enable_per_model_batching_parameters={is_on}"]
    with Server(*files, *flags, "--file_system_poll_wait_seconds=0.05") as server:
        for name, size in zip(("own", "extra", "plain"), sizes):
            server.predict(name, FEEDS)
            assert server.metric("graphkiln_batch_fill_ratio_sum", model_name=name) == 1 / size
        (tmp_path / "bad" / "1").rename(tmp_path / "own" / "2")
        settled = {1: "AVAILABLE", 2: "END"} if is_on else {1: "END", 2: "AVAILABLE"}
        wait_until(lambda: server.states("own") == settled)
        problem = server.rest("own/versions/2")[1]["model_version_status"][0]["status"]["error_message"]
        assert ("batching_params.pbtxt:1:" in problem) == is_on


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_a_server_that_is_still_loading(tmp_path, number):
    extra = write_version(tmp_path, 1, endless_loop()) / "assets.extra"
    extra.mkdir()
    endless = serving_class("PredictionLog")(predict_log={"request": predict_request("m", {"x": np.int32(1)})})
    (extra / "tf_serving_warmup_requests").write_bytes(framed(endless.SerializeToString()))
    server = Server(tmp_path)
    try:
        wait_until(lambda: "loading model" in server.log)
        server.process.send_signal(number)
        assert server.process.wait(60) == 0
    finally:
        server.__exit__()


def test_reloading_by_file_and_by_grpc_and_compiled_files(tmp_path):
    root, config = tmp_path / "models", tmp_path / "config"
    write_version(root / "a", 1, tagged_model(1))
    gk.compile(tagged_model(2).proto).save(root / "b.kiln")
    write_version(tmp_path / "outside", 1, tagged_model(3))
    (root / "link").symlink_to(tmp_path / "outside")
    config.write_text('model_config_list { config { name: "a" base_path: "models/a" } }')
    flags = ["--model_config_file_poll_wait_seconds=0.05", f"--config_reload_folder={root}", "--allow_kiln_files"]
    with Server(f"--model_config_file={config}", *flags, "--enable_serialization_as_tensor_content") as server:
        config.write_text('model_config_list { config { name: "b" base_path: "models/b.kiln" } }')
        wait_until(lambda: server.states("b") == {1: "AVAILABLE"} and not server.states("a"))
        config.write_text("model_config_list { config { name")
        wait_until(lambda: "not a valid ModelServerConfig" in server.log)
        response = server.call(PREDICTION + "Predict", predict_request("b", FEEDS), "PredictResponse")
        assert response.outputs["y:0"].tensor_content == np.int64(7).tobytes()

        def reload(base_path):
            listed = {"model_config_list": {"config": [{"name": "c", "base_path": base_path}]}}
            request = serving_class("ReloadConfigRequest")(config=listed)
            return server.call(MODELS + "HandleReloadConfigRequest", request, "ReloadConfigResponse")

        for escape in ("../outside", str(tmp_path / "outside"), "link"):
            with pytest.raises(grpc.RpcError, match="outside --config_reload_folder"):
                reload(escape)
        assert reload(str(root / "a")).status.error_code == 0
        assert (server.predict("c", FEEDS)["y:0"].item(), server.states("b")) == (6, {})
