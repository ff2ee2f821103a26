"""Which versions are served, with a loader that only reads a word from each version's file."""

import shutil
from dataclasses import replace

import pytest

import graphkiln as gk
from graphkiln._serving.server.config import ModelConfig
from graphkiln._serving.server.registry import Registry
from graphkiln._serving.server.servable import Servable
from graphkiln._serving.server.versions import AbsentError
from support.serving import write_version


class Folder:
    def __init__(self, path):
        self.path, self.loads, self.while_loading = path, [], lambda: None
        self.config, self.registry = ModelConfig("m", path), Registry(self._load)

    def _load(self, name, version, path, required):
        self.loads.append(version)
        self.while_loading()
        if (path / "model.pb").read_bytes() != b"good":
            raise gk.errors.DataLossError("it is broken")
        return Servable(name, version)

    def add(self, *numbers, content=b"good"):
        for number in numbers:
            write_version(self.path, number, content)

    def configure(self, **changes):
        return [str(error) for error in self.registry.configure([replace(self.config, **changes)])]

    @property
    def available(self):
        listed = {number for number, status in self.registry.statuses("m").items() if status.state == "AVAILABLE"}
        assert {self.registry.find("m", number).version for number in listed} == listed
        return listed


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_policies(folder):
    folder.add(1, "002", 10, "11-tmp", "²")
    for changes, expected in [({}, {10}), ({"latest": 2}, {2, 10}), ({"latest": None}, {1, 2, 10})]:
        assert (folder.configure(**changes), folder.available) == ([], expected)
    assert (folder.configure(latest=None, specific=frozenset({1})), folder.available) == ([], {1})
    assert folder.loads == [10, 2, 1]


def test_the_old_version_serves_until_the_new_one_is_ready_and_comes_back_if_that_is_removed(folder):
    folder.add(1)
    folder.configure()
    folder.add(2)
    seen = []
    folder.while_loading = lambda: seen.append(
        (folder.registry.find("m").version, folder.registry.statuses("m")[2].state)
    )
    folder.registry.refresh()
    assert (seen, folder.available) == ([(1, "LOADING")], {2})
    shutil.rmtree(folder.path / "2")
    folder.registry.refresh()
    assert folder.available == {1}
    shutil.rmtree(folder.path / "1")
    assert "no versions" in str(*folder.registry.refresh()) and folder.available == {1}


def test_a_broken_version_is_passed_over_and_tried_again_only_when_it_changes(folder):
    folder.add(1)
    folder.add(2, content=b"go")
    folder.configure()
    folder.registry.refresh()
    assert (folder.loads, folder.available) == ([2, 1], {1})
    assert folder.registry.statuses("m")[2] == ("END", 15, "it is broken")
    (folder.path / "2" / "model.pb").write_bytes(b"good")
    folder.registry.refresh()
    assert folder.available == {2}


def test_retries_of_an_unchanged_version_end(folder):
    folder.registry.retry_seconds, folder.registry.most_retries = 0, 2
    folder.add(1, content=b"bad")
    assert {error for _ in range(5) for error in folder.configure()} == {"model m: version 1: it is broken"}
    assert folder.loads == [1, 1, 1]


def test_a_version_that_is_still_being_copied_takes_no_traffic(folder):
    folder.add(1)
    folder.while_loading = (folder.path / "1" / "variables").touch
    assert "changed while they were being loaded" in folder.configure()[0]


def test_a_specific_version_that_is_broken_leaves_the_old_one(folder):
    folder.add(1)
    folder.add(2, content=b"bad")
    folder.configure(latest=None, specific=frozenset({1}))
    assert folder.configure(latest=None, specific=frozenset({2})) == ["model m: version 2: it is broken"]
    assert folder.available == {1}


def test_labels(folder):
    folder.add(1, 2)
    folder.configure(latest=None, labels={"stable": 1})
    assert "assign label to version 3" in folder.configure(labels={"stable": 3})[0]
    assert (folder.registry.find("m", label="stable").version, folder.available) == (1, {1, 2})
    with pytest.raises(gk.errors.InvalidArgumentError, match="Unrecognized servable version label: canary"):
        folder.registry.find("m", label="canary")


def test_a_new_label_may_dangle_if_allowed_but_a_live_one_never(folder):
    folder.registry.allows_dangling_labels = True
    folder.add(1)
    folder.add(2, content=b"bad")
    assert folder.configure(labels={"stable": 1, "canary": 3}) == []
    assert "assign label to version 2" in folder.configure(labels={"stable": 2, "canary": 3})[0]
    assert folder.registry.find("m", label="stable").version == 1


def test_a_specific_version_that_is_absent_is_awaited_but_hides_no_broken_one(folder):
    folder.add(1)
    (error,) = folder.registry.configure([replace(folder.config, latest=None, specific=frozenset({1, 3}))])
    assert (type(error), folder.available) == (AbsentError, {1})
    folder.add(3)
    assert (folder.registry.refresh(), folder.available) == ([], {1, 3})
    folder.add(2, content=b"bad")
    assert folder.configure(latest=None, specific=frozenset({2, 4})) == ["model m: version 2: it is broken"]


def test_a_model_that_leaves_the_config_is_gone(folder):
    folder.add(1)
    folder.configure()
    folder.registry.configure([])
    with pytest.raises(gk.errors.NotFoundError, match=r"Latest\(m\)"):
        folder.registry.find("m")
