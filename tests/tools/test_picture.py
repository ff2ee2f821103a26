"""`inspect --html` and `--dot`."""

import base64
import gzip
import html
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln.tools.cli import main
from support.graph_builder import Graph

AWKWARD = '<img src=x>"];a->b&amp;\\N<!--'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, g = tmp_path_factory.mktemp("picture"), Graph()
    product = g.op(
        "MatMul", g.placeholder("x", [None, 8]), g.const(np.eye(8, 32), name="dense/w"), name="dense/product"
    )
    g.op("Tanh", g.op("Relu", product, name="dense/</script>"), name=AWKWARD)
    (folder / "m.pb").write_bytes(g.proto.SerializeToString())
    arguments = ["inspect", folder / "m.pb", "--html", folder / "m.html", "--dot", folder / "m.dot"]
    assert CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    return folder


def data_in(page):
    return json.loads(gzip.decompress(base64.b64decode(re.search(r'id="data"[^>]*>([^<]*)', page)[1])))


def test_the_page_holds_shapes_kernels_and_stages(folder):
    page = (folder / "m.html").read_text()
    assert "<img" not in page
    assert not re.search(r"\b(src|href)=", page)
    data = data_in(page)
    assert {node["name"]: node["types"] for node in data["nodes"]}[AWKWARD] == ["float32 [?,32]"]
    fused = [[data["nodes"][number]["op"] for number in kernel["nodes"]] for kernel in data["kernels"]]
    assert fused == [["MatMul", "Relu", "Tanh"]]
    stages = dict(data["stages"])
    assert "tf.graph" in stages["import"]
    assert "loop.kernel" in stages["fuse"]


def test_the_page_shows_the_kernels_that_run(tmp_path):
    g = Graph()
    x = g.placeholder("x", [1 << 20])
    g.op("TopKV2", x, g.const(3, np.int32), name="top")
    g.op("Sum", x, g.const(0, np.int32), name="sum")
    (path := tmp_path / "m.pb").write_bytes(g.proto.SerializeToString())
    assert CliRunner().invoke(main, ["inspect", str(path), "--html", str(tmp_path / "m.html")]).exit_code == 0
    data, compiled = data_in((tmp_path / "m.html").read_text()), gk.compile(path).ir("loop")
    assert len(data["kernels"]) == compiled.count('"loop.kernel"') > 2
    assert "loop.top" in dict(data["stages"])["schedule"] and "loop.top" in compiled


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_names_as_text(folder):
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--virtual-time-budget=5000",
        "--dump-dom",
    ]
    command = ["chromium", *flags, f"--user-data-dir={folder / 'profile'}", (folder / "m.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    labels = [html.unescape(label) for label in re.findall(r'class="name">([^<]*)</text>', page)]
    assert {"x", "dense/", AWKWARD} <= set(labels)
    assert "<img" not in page


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_names_as_text(folder):
    drawing = ElementTree.fromstring(
        subprocess.run(["dot", "-Tsvg", folder / "m.dot"], capture_output=True, check=True).stdout
    )
    assert {AWKWARD, "dense", "float32 [?,32]"} <= {text.text for text in drawing.findall(".//{*}text")}
    assert len(drawing.findall(".//{*}g[@class='edge']")) == 5
