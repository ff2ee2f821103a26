"""A model reads only in its own folder and those that are allowed, and writes only in those that are."""

import ntpath
import os
from pathlib import PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln.runtime.files import access
from graphkiln.runtime.files.access import FileAccess
from graphkiln.runtime.files.checkpoints.writing import write_checkpoint
from graphkiln.tools.cli import main
from support.graph_builder import Graph, element, shape_attr

DENIED = gk.errors.PermissionDeniedError


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("model", "model2"):
        os.mkdir(folder)
        (tmp_path / folder / "text").write_text(folder)
        write_checkpoint(f"{folder}/saved", {"v": np.array(folder.encode(), object)})
    os.symlink("../model2/text", "model/link")
    os.symlink("../model2", "model/door")
    os.symlink("text", "model/alias")


def saved(build):
    g = Graph()
    g.op("Identity", build(g, g.placeholder("name", [], object)), name="y")
    with open("model/m.pb", "wb") as file:
        file.write(g.proto.SerializeToString())
    return "model/m.pb"


def first_line(g, name):
    lines = g.op("TextLineDataset", name, g.const(b"", object), g.const(0, np.int64))
    return g.op("DatasetToSingleElement", lines, output_types=(element(object),), output_shapes=(shape_attr([]),))


def restored(g, prefix):
    return g.op("RestoreV2", prefix, g.const([b"v"], object), g.const([b""], object), dtypes=(element(object),))


def written(g, name):
    return g.const(1, after=[g.op("WriteFile", name, g.const(b"new", object))])


@pytest.mark.parametrize(
    ("build", "file"), [(lambda g, name: g.op("ReadFile", name), "text"), (first_line, "text"), (restored, "saved")]
)
def test_reading(build, file, monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("GRAPHKILN_CACHE_MIB", "16")
    path = saved(build)
    assert gk.compile(path, allow_read="model2")(f"model2/{file}") == b"model2"
    model = gk.compile(path)  # which the cache must not give the first one's rights
    assert model(f"model/{file}") == b"model"
    for name in (f"model2/{file}", f"model/../model2/{file}", f"model/door/{file}", "model2/absent"):
        with pytest.raises(DENIED, match="allow_read"):
            model(name)
    with pytest.raises(gk.errors.NotFoundError):
        model("model/absent")
    with open(path, "rb") as stream, pytest.raises(DENIED, match="may read no files"):
        gk.compile(stream.read())(f"model/{file}")


def test_links_are_judged_by_where_they_lead():
    files = FileAccess(["model"])
    assert files.read("model/alias") == b"model"
    with pytest.raises(DENIED):
        files.read("model/link")
    assert files.matching("model/[adlt]*") == [b"model/alias", b"model/text"]
    assert files.matching("model/*/*") == files.matching("model/*/../*") == []
    for pattern in ("*/text", "model/door/*", "/*"):
        with pytest.raises(DENIED):
            files.matching(pattern)


def test_names_that_are_not_local_files():
    files = FileAccess(["model"])
    os.mkfifo("model/pipe")
    for name, error in (
        ("model/pipe", "not a regular file"),
        ("gs://bucket/x", "scheme 'gs'"),
        ("model/\0", "zero byte"),
    ):
        with pytest.raises(gk.errors.OpError, match=error):
            files.read(name)


def test_writing(tmp_path):
    path = saved(written)
    with pytest.raises(DENIED, match="may write no files"):
        gk.Session(path, allow_read=".").run("y:0", {"name:0": "model/text"})
    model = gk.compile(path, allow_write=["model"])
    for name in ("model/link", "model/door/text", "model/new/../../model2/text", "model"):
        with pytest.raises(DENIED):
            model(name)
    model("model/new/file")
    assert [(tmp_path / name).read_text() for name in ("model/text", "model2/text", "model/new/file")] == [
        "model",
        "model2",
        "new",
    ]


@pytest.mark.parametrize("command", ["run", "bench --seconds 0.01", "verify --against reference"])
def test_the_commands_take_the_folders(command):
    arguments = [*command.split(), saved(written), "-i", "name=out/file"]
    refused = CliRunner().invoke(main, arguments)
    assert (refused.exit_code, "--allow-write" in refused.stderr, os.path.exists("out")) == (1, True, False)
    assert CliRunner().invoke(main, [*arguments, "--allow-write", "out"]).exit_code == 0
    assert os.path.exists("out/file")


@pytest.mark.parametrize("given", [True, "", [None]])
def test_a_folder_must_be_named(given):
    with pytest.raises(gk.errors.InvalidArgumentError, match="allow_read must be a folder"):
        gk.compile(saved(written), allow_read=given)


def test_a_share_that_is_not_allowed_is_never_looked_up(monkeypatch):
    looked_up = []
    paths = SimpleNamespace(**vars(ntpath) | {"realpath": lambda path: looked_up.append(path) or path})
    monkeypatch.setattr(access, "os", SimpleNamespace(**vars(os) | {"path": paths}))
    monkeypatch.setattr(access, "PurePath", PureWindowsPath)
    files = access.FileAccess([r"C:\model"])
    assert files.readable_path(r"c:\Model\text") == r"c:\Model\text"
    for name in (r"\\server\share\text", r"D:\model\text"):
        with pytest.raises(DENIED):
            files.readable_path(name)
    assert looked_up == [r"C:\model", r"c:\Model\text"]
