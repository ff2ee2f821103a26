"""A real server's TLS, CORS, health service and timeouts."""

import asyncio
import http.client
import json
import shutil
import socket
import subprocess
import time
from functools import partial

import grpc
import numpy as np
import pytest

import graphkiln as gk
from graphkiln._serving.protocol.messages import serving_class
from graphkiln._serving.server.codec_process import LARGE_BYTES, CodecProcess
from support.graph_builder import endless_loop
from support.serving import DIRECT, HOST, PREDICTION, Server, predict_request, wait_until, write_version

pytestmark = pytest.mark.long

HEALTH, COUNT = "/grpc.health.v1.Health/", ":tensorflow:serving:request_count"
SERVING, NOT_SERVING, SERVICE_UNKNOWN = 1, 2, 3
ZERO = {"x": np.int32(0)}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It gives 0 for 0, and never ends for 1."""
    return write_version(tmp_path_factory.mktemp("loop"), 1, endless_loop())


@pytest.fixture(scope="module")
def server(model):
    unset = [f"--{name}=" for name in ("model_config_file", "batching_parameters_file", "ssl_config_file")]
    flags = ["--rest_api_timeout_in_ms=1000", "--rest_api_enable_cors_support", "--file_system_poll_wait_seconds=inf"]
    with Server(model, *unset, *flags, "--enable_grpc_healthcheck_service") as started:
        yield started
        assert "Traceback" not in started.log and "WARNING" not in started.log


def probe(service):
    return serving_class("HealthCheckRequest")(service=service).SerializeToString()


def code_of(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **options)
    return raised.value.code().name


def headers_of(server, method, path, body=None):
    connection = http.client.HTTPConnection(HOST, server.rest_port, timeout=120)
    connection.request(method, f"/v1/models/{path}", body, {"Origin": "http://page.test"})
    response = connection.getresponse()
    connection.close()
    return response.status, response.headers


def test_a_late_body_is_408_and_ends_the_connection(server):
    with socket.create_connection((HOST, server.rest_port), timeout=120) as client:
        client.sendall(b"POST /v1/models/default:predict HTTP/1.1\r\nHost: h\r\nContent-Length: 99\r\n\r\n{")
        response = http.client.HTTPResponse(client)
        response.begin()
        assert (response.status, response.headers["Connection"]) == (408, "close")
        assert json.load(response) == {"error": "the request's body did not arrive within the timeout"}


def test_a_late_answer_is_504_and_frees_its_thread(server):
    ran = server.metric("graphkiln_run_seconds_count")
    status, reply = server.rest("default:predict", {"inputs": 1})
    assert status == 504 and "timeout" in reply["error"]
    assert server.rest("default:predict", {"inputs": 0}) == (200, {"outputs": 0})
    wait_until(lambda: server.metric("graphkiln_run_seconds_count") == ran + 2)
    assert server.metric(COUNT, status="DEADLINE_EXCEEDED") == 1


def test_a_call_with_no_deadline_stops_when_its_client_goes(model):
    with Server(model, "--rest_api_timeout_in_ms=0") as server:
        ran = server.metric("graphkiln_run_seconds_count")
        request = predict_request("default", {"x": np.int32(1)}).SerializeToString()
        call = server.channel.unary_unary(PREDICTION + "Predict").future(request)
        with socket.create_connection((HOST, server.rest_port)) as client:
            client.sendall(
                b'POST /v1/models/default:predict HTTP/1.1\r\nHost: h\r\nContent-Length: 12\r\n\r\n{"inputs":1}'
            )
            time.sleep(1)  # for both to begin
        call.cancel()
        wait_until(lambda: server.metric(COUNT, status="CANCELLED") == 2)
        wait_until(lambda: server.metric("graphkiln_run_seconds_count") == ran + 2)


def test_large_json_that_expires_while_it_waits_is_never_read(tmp_path):
    async def send():
        codec = CodecProcess()
        ahead = asyncio.create_task(codec.run(LARGE_BYTES, partial(time.sleep, 0.3), None))
        await asyncio.sleep(0)
        with pytest.raises(gk.errors.DeadlineExceededError):
            await codec.run(LARGE_BYTES, (tmp_path / "read").touch, 0.01)
        await ahead
        assert await codec.run(LARGE_BYTES, (tmp_path / "read").exists, None) is False
        assert codec.waiting_bytes == 0
        codec._process.communicate()

    asyncio.run(send())


def test_cors(server):
    counted = server.metric(COUNT)
    status, headers = headers_of(server, "OPTIONS", "default:predict")
    assert (status, headers["Access-Control-Allow-Origin"], server.metric(COUNT)) == (200, "*", counted)
    assert "POST" in headers["Access-Control-Allow-Methods"]
    assert headers["Access-Control-Allow-Headers"] == "Content-Type, Content-Encoding"
    for body, expected in ((b'{"inputs": 0}', 200), (b"{", 400)):
        status, headers = headers_of(server, "POST", "default:predict", body)
        assert (status, headers["Access-Control-Allow-Origin"]) == (expected, "*")


def test_health_checks_know_the_services_and_are_not_counted(server):
    counted, check = server.metric(COUNT), partial(server.call, HEALTH + "Check", response_type="HealthCheckResponse")
    for service in ("", "tensorflow.serving.PredictionService", "ModelService"):
        assert check(probe(service)).status == SERVING
    assert (code_of(check, probe("Other")), code_of(check, b"\xff")) == ("NOT_FOUND", "INVALID_ARGUMENT")
    assert server.metric(COUNT) == counted


def test_cors_is_off_by_default_and_watchers_hear_of_the_drain_without_delaying_it(model):
    with Server(model, "--drain_seconds=9999") as server:
        for method, expected in (("OPTIONS", 400), ("GET", 200)):
            status, headers = headers_of(server, method, "default")
            assert (status, headers["Access-Control-Allow-Origin"]) == (expected, None)
        read = serving_class("HealthCheckResponse").FromString
        watch = server.channel.unary_stream(HEALTH + "Watch", response_deserializer=read)
        known, unknown = watch(probe(""), 120), watch(probe("Other"), 120)
        assert (next(known).status, next(unknown).status) == (SERVING, SERVICE_UNKNOWN)
        server.process.terminate()
        assert ([reply.status for reply in known], list(unknown)) == ([NOT_SERVING], [])
        assert server.process.wait(120) == 0


def self_signed(folder, name):
    """A key and its certificate."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    kind = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{HOST}"]
    command = ["openssl", "req", "-x509", *kind, *subject, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    return key.read_bytes(), certificate.read_bytes()


@pytest.mark.parametrize("verifies", [False, True])
def test_tls(model, tmp_path, verifies):
    (key, certificate), client, stranger = (self_signed(tmp_path, name) for name in ("server", "client", "stranger"))
    config = serving_class("SSLConfig")(server_key=key, server_cert=certificate)
    if verifies:
        config.custom_ca, config.client_verify = client[1], True
    (tmp_path / "tls").write_text(str(config))
    with Server(model, f"--ssl_config_file={tmp_path / 'tls'}") as server:

        def predict(*identity):
            server.channel.close()
            credentials = grpc.ssl_channel_credentials(certificate, *identity)
            server.channel = grpc.secure_channel(server.address, credentials, DIRECT)
            return server.predict("default", ZERO)

        assert code_of(server.predict, "default", ZERO) == "UNAVAILABLE"
        if verifies:
            assert (code_of(predict), code_of(predict, *stranger)) == ("UNAVAILABLE", "UNAVAILABLE")
        assert predict(*(client if verifies else ())) == {"y:0": 0}
