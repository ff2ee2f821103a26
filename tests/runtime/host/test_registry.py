"""The declarations of host calls, and their handlers."""

import importlib
import subprocess
import sys

import pytest

import graphkiln as gk
from graphkiln.dialects.host.calls import DECLARED
from graphkiln.dialects.tf.datasets import KIND_OF
from graphkiln.ir.location import Location
from graphkiln.runtime.executable import HostCall
from graphkiln.runtime.host import dispatch


def test_declarations_and_handlers_match_one_to_one():
    assert {declaration.family for declaration in DECLARED.values()} == dispatch.FAMILIES.keys()
    for module in dispatch.FAMILIES.values():
        importlib.import_module(f"graphkiln.runtime.{module}")
    assert dispatch.BINDERS.keys() == DECLARED.keys()


def test_each_handler_is_registered_by_the_module_of_its_family(monkeypatch):
    """Another family may import it too, which would hide a wrong entry until a graph used this call alone."""
    for family, module in dispatch.FAMILIES.items():
        spec = importlib.import_module(f"graphkiln.runtime.{module}").__spec__
        if spec.name == dispatch.__name__:
            continue
        with monkeypatch.context() as patch:
            patch.setattr(dispatch, "BINDERS", {})
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
            assert dispatch.BINDERS.keys() == {name for name, known in DECLARED.items() if known.family == family}


def test_every_dataset_op_has_a_declared_call():
    assert {f"data.{kind}" for kind in KIND_OF.values()} <= DECLARED.keys()


def test_an_undeclared_call_is_refused():
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"no host handler named 'strings\.reverse'"):
        dispatch.Host(None, {}, None)(HostCall("strings.reverse", {}, (), (), Location()))


def test_the_registry_imports_no_family_and_no_parser():
    code = "import sys, graphkiln.runtime.host.dispatch; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded & {f"graphkiln.runtime.{module}" for module in dispatch.FAMILIES.values()} == {dispatch.__name__}
    assert not loaded & {"lark", "google.protobuf", "graphkiln.passes"}
