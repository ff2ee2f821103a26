"""Flags and configuration files."""

from pathlib import Path

import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln._serving.server.config import ModelConfig, read_batching, read_metrics_path, read_models
from graphkiln.tools.cli import main

MODELS = """# Two of them.
model_config_list {
  config { name: "a" base_path: "/models/a" model_platform: "tensorflow" }
  config {
    name: 'b', base_path: 'b'
    model_version_policy { specific { versions: [1, 2] } }
    version_labels { key: "stable" value: 1 }
  }
}
"""


@pytest.fixture
def written(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        return tmp_path / "file"

    return write


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_models(written, tmp_path, encoding, newline):
    assert read_models(written(MODELS.replace("\n", newline), encoding)) == [
        ModelConfig("a", Path("/models/a")),
        ModelConfig("b", tmp_path / "b", None, frozenset({1, 2}), {"stable": 1}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it has no model_config_list"),
        (MODELS.replace("base_path", "basepath"), r'file:3:\d+: .*no field named "basepath"'),
        (MODELS.replace("'b', ", "'a', "), "Illegal to list model a multiple times"),
        (MODELS.replace("/models/a", "gs://models/a"), "only local folders"),
        (MODELS.replace('"tensorflow"', '"onnx"'), "unsupported platform onnx"),
    ],
)
def test_bad_models(written, text, message):
    with pytest.raises(gk.errors.OpError, match=message):
        read_models(written(text))


def test_an_empty_file_may_start_a_server_and_any_logging_config_is_passed_over(written):
    assert read_models(written("# none yet\n"), may_be_empty=True) == []
    sampling = "sampling_config { per_task_sampling_configs { dc: 'a' task_index: 1 sampling_rate: 0.5 } }"
    logging = f"logging_config {{ {sampling} custom_logging_config {{ type_url: 'a/b' value: '' }} }} model_platform"
    assert read_models(written(MODELS.replace("model_platform", logging))) == read_models(written(MODELS))


def test_batching(written):
    text = "max_batch_size { value: 128 } batch_timeout_micros { value: 500 } max_enqueued_batches { value: 3 }"
    assert read_batching(written(text + " allowed_batch_sizes: 128")) == gk.Batching(128, 500, max_enqueued_batches=3)
    splitting = " enable_large_batch_splitting { value: true } max_execution_batch_size { value: 16 }"
    for allowed in ("", " allowed_batch_sizes: [8, 16]", " allowed_batch_sizes: [8, 128]"):
        assert read_batching(written(text + splitting + allowed)).max_batch_size == 16
    with pytest.raises(gk.errors.InvalidArgumentError, match="final entry in allowed_batch_sizes must equal"):
        read_batching(written(text + " allowed_batch_sizes: 8"))
    with pytest.raises(gk.errors.InvalidArgumentError, match="file: max_batch_size must be an integer of at least 1"):
        read_batching(written("max_batch_size {}"))


def test_monitoring(written):
    assert read_metrics_path(written('prometheus_config { enable: true path: "/metrics" }')) == "/metrics"
    assert read_metrics_path(written("prometheus_config { enable: false }")) is None


KEY = r'server_key: "-----BEGIN PRIVATE KEY-----\nsecret\n-----END PRIVATE KEY-----" '
CERTIFICATE = r'server_cert: "-----BEGIN CERTIFICATE-----\npublic\n-----END CERTIFICATE-----" '


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (KEY + "server_crt: ''", "not a valid SSLConfig"),
        (KEY.replace(r"\n", "\n") + CERTIFICATE, r"its line ends written as \n"),
        ("secret", "file:1:1: not a valid SSLConfig"),
        ("server_key: 'key.pem' " + CERTIFICATE, "server_key must be the PEM text of a private key"),
        (KEY, "server_cert must be the PEM text of a certificate"),
        (KEY + CERTIFICATE + "custom_ca: 'ca.pem'", "custom_ca must be the PEM text"),
        (KEY + CERTIFICATE + "client_verify: true", "client_verify needs custom_ca"),
        (KEY.replace("PRIVATE", "ENCRYPTED PRIVATE") + CERTIFICATE, "must not need a password"),
    ],
    ids=range(8),
)
def test_a_bad_tls_file_is_explained_without_showing_the_key(written, text, message):
    result = CliRunner().invoke(main, ["serve", "m", f"--ssl_config_file={written(text)}"])
    assert (result.exit_code, message in result.output, "secret" in result.output) == (1, True, False), result.output


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "give MODEL"),
        (["m", "--enable_batching=false", "--batching_parameters_file=f"], 2, "needs --enable_batching"),
        (["m", "--port=0"], 2, "must be on"),
        (["m", "--port=0", "--grpc_socket_path="], 2, "must be on"),
        (["m", "--grpc_channel_arguments=a=--5,b=99999999999"], 2, "99999999999 does not fit in 32 bits"),
        (["m", "--use_alts_credentials"], 2, "ALTS is not supported"),
        (["--model_base_path=nowhere", "--file_system_poll_wait_seconds=0"], 1, "Could not find base path"),
        (["--enable_batching", "nowhere"], 1, "Could not find base path"),
        ([str(Path(__file__).parent)], 1, "No versions of servable default found"),
    ],
)
def test_usage(arguments, status, message):
    result = CliRunner().invoke(main, ["serve", *arguments])
    assert (result.exit_code, message in result.output) == (status, True), result.output
