"""On a real local Ray, which takes a minute: run with GRAPHKILN_TEST_RAY=1."""

import http.client
import importlib
import json
import os

import numpy as np
import pytest

import graphkiln as gk
from support.graph_builder import Graph
from support.local_ray import local_ray

pytestmark = [
    pytest.mark.ray,
    pytest.mark.skipif(not os.environ.get("GRAPHKILN_TEST_RAY"), reason="set GRAPHKILN_TEST_RAY=1"),
]


@pytest.fixture(scope="module")
def ray():
    with local_ray(cpus=4) as started:
        yield started


@pytest.fixture
def on_ray(ray):
    return importlib.import_module("graphkiln.ray")


def dense(**options):
    g = Graph()
    weights = g.const(np.random.default_rng(0).normal(size=(8, 4)))
    g.op("Tanh", g.op("MatMul", g.placeholder("x", [None, 8]), weights), name="y")
    return gk.compile(g.proto, **options)


def test_two_workers_give_the_single_process_answers(ray, on_ray):
    model, x = dense(), np.random.default_rng(1).normal(size=(20_000, 8)).astype(np.float32)
    dataset = ray.data.range(len(x), override_num_blocks=40).map_batches(lambda b: {**b, "features": x[b["id"]]})
    scored = on_ray.score(dataset.materialize(), model, columns={"x": "features"}, keep=["id"], workers=2).materialize()
    (table,) = scored.iter_batches(batch_size=len(x))
    assert table.keys() == {"id", "y:0"}
    np.testing.assert_allclose(table["y:0"][table["id"].argsort()], model(x), atol=1e-6)  # sums may be reordered


def test_each_of_two_workers_scores_some_rows(ray, on_ray):
    g = Graph()
    pid = g.py_func(lambda ids: np.full(len(ids), os.getpid()), [g.placeholder("id", [None], np.int64)], [np.int64])
    g.op("Identity", pid, name="pid")
    model = gk.compile(g.proto, py_funcs=g.py_funcs)
    dataset = ray.data.range(4000, override_num_blocks=400).materialize()
    dataset.context.wait_for_min_actors_s = 120
    with pytest.warns(UserWarning, match="may depend on how Ray cuts.*PyFunc"):
        scored = on_ray.score(dataset, model, workers=2, batch_size=10)
    pids = {row["pid:0"] for row in scored.take_all()}
    assert len(pids) == 2 and os.getpid() not in pids


def test_rows_of_different_lengths_are_not_padded(ray, on_ray):
    g = Graph()
    x = g.placeholder("x", [None, None])
    g.op("Mean", x, g.const(1, np.int32), name="mean")
    g.op("Neg", x, name="negated")
    rows = [{"x": [float(i + j) for j in range(1 + i % 3)]} for i in range(12)]
    scored = on_ray.score(ray.data.from_items(rows, override_num_blocks=1), gk.compile(g.proto), workers=1).take_all()
    assert len(scored) == len(rows)
    for row in scored:
        assert row["mean:0"] == np.mean(row["x"])
        np.testing.assert_array_equal(row["negated:0"], np.negative(row["x"]))


def test_a_wrong_column_name_is_refused_before_any_work(ray, on_ray):
    with pytest.raises(gk.errors.InvalidArgumentError, match="'z' in columns is not an input"):
        on_ray.score(ray.data.range(1), dense(), columns={"z": "id"})


def test_a_deployment_answers_handles_and_http(ray, on_ray):
    from ray import serve

    from support.serving import HOST, free_ports

    model, (port,) = dense(batching=gk.Batching(8, 1000)), free_ports(1)
    x = np.random.default_rng(2).normal(size=(20, 1, 8)).astype(np.float32)
    serve.start(http_options={"host": HOST, "port": port})
    try:
        handle = serve.run(on_ray.deployment(model, num_replicas=2))
        answers = [handle.run.remote({"x": row}) for row in x]
        np.testing.assert_allclose([answer.result()[0] for answer in answers], [model(row) for row in x], atol=1e-6)

        def post(body):
            connection = http.client.HTTPConnection(HOST, port)
            connection.request("POST", "/v1/models/m:predict", json.dumps(body))
            response = connection.getresponse()
            return response.status, json.loads(response.read())

        np.testing.assert_allclose(post({"instances": x[0].tolist()})[1]["predictions"], model(x[0]), atol=1e-6)
        assert post({}) == (400, {"error": "Missing 'inputs' or 'instances' key"})
        assert _listening_addresses() == {HOST}
    finally:
        serve.shutdown()


def _listening_addresses():
    import psutil  # Ray brings its own

    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = [c for p in processes if p.is_running() for c in p.net_connections() if c.status == "LISTEN"]
    return {connection.laddr.ip.removeprefix("::ffff:") for connection in listening}
