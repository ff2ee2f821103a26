"""Starts `graphkiln serve` on loopback, talks to it, and writes models for it."""

import http.client
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
import numpy as np

from graphkiln._formats.schema import message_class
from graphkiln._serving.protocol.messages import serving_class
from graphkiln.dialects.tf import dtypes, tensors

HOST = "127.0.0.1"
COMMAND = [sys.executable, "-m", "graphkiln.tools", "serve"]
PREDICTION, MODELS = "/tensorflow.serving.PredictionService/", "/tensorflow.serving.ModelService/"
DIRECT = [("grpc.enable_http_proxy", 0)]


def free_ports(count):
    sockets = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def wait_until(condition, seconds=120):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "it did not happen in time"
        time.sleep(0.02)
    return result


class Server:
    """A context manager. `log` is what the process has written so far."""

    def __init__(self, *arguments):
        self.grpc_port, self.rest_port = free_ports(2)
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 - closed on exit
        ports = [f"--port={self.grpc_port}", f"--rest_api_port={self.rest_port}"]
        self.process = subprocess.Popen([*COMMAND, *ports, *map(str, arguments)], stderr=self._log)
        self.address = f"{HOST}:{self.grpc_port}"
        self.channel = grpc.insecure_channel(self.address, [*DIRECT, ("grpc.max_receive_message_length", -1)])

    def __enter__(self):
        try:
            wait_until(lambda: "INFO ready" in self.log or self.process.poll() is not None)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.process.kill()
        self.process.wait()
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def http(self, path, body=None, method=None, headers=None):
        """The status and the bytes. A body that is not bytes is sent as JSON."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection = http.client.HTTPConnection(HOST, self.rest_port, timeout=120)
        try:
            connection.request(method or ("GET" if data is None else "POST"), path, data, headers or {})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def rest(self, path, body=None, **options):
        status, content = self.http(f"/v1/models/{path}", body, **options)
        return status, json.loads(content)

    def states(self, name):
        return {int(v["version"]): v["state"] for v in self.rest(name)[1].get("model_version_status", ())}

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        lines = re.findall(rf"^{name}(\S*) (\S+)$", self.http("/monitoring/prometheus/metrics")[1].decode(), re.M)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for found, value in lines if found[:1] in "{" and all(w in found for w in wanted))

    def call(self, method, request, response_type, timeout=120):
        data = request if isinstance(request, bytes) else request.SerializeToString()
        return serving_class(response_type).FromString(self.channel.unary_unary(method)(data, timeout))

    def predict(self, name, feeds, timeout=120, **options):
        return outputs_of(
            self.call(PREDICTION + "Predict", predict_request(name, feeds, **options), "PredictResponse", timeout)
        )


def predict_request(name, feeds, output_filter=(), **spec):
    request = serving_class("PredictRequest")(model_spec={"name": name, **spec}, output_filter=output_filter)
    for key, array in feeds.items():
        tensors.write_tensor(request.inputs[key], np.asarray(array))
    return request


def outputs_of(response):
    return {name: tensors.read_tensor(tensor) for name, tensor in response.outputs.items()}


def write_version(base_path, number, content, name="model.pb"):
    """It appears whole, by renaming. `content` is a `Graph`, a message or bytes."""
    message = getattr(content, "proto", content)
    staging = base_path / f"staging-{number}"
    staging.mkdir(parents=True)
    (staging / name).write_bytes(message if isinstance(message, bytes) else message.SerializeToString())
    return staging.rename(base_path / str(number))


def saved_model(graph, signatures, init=()):
    """`signatures` has, by name, a method and the input and output tensors by key."""
    model = message_class("SavedModel")(saved_model_schema_version=1)
    meta = model.meta_graphs.add(graph_def=graph.proto, meta_info_def={"tags": ["serve"]})
    if init:
        meta.collection_def["legacy_init_op"].node_list.value.extend(init)
    for name, (method, inputs, outputs) in signatures.items():
        signature = meta.signature_def[name]
        signature.method_name = f"tensorflow/serving/{method}"
        for infos, named in ((signature.inputs, inputs), (signature.outputs, outputs)):
            for key, tensor in named.items():
                infos[key].name, infos[key].dtype = tensor.name, dtypes.to_number(tensor.dtype)
    return model
