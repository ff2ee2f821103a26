"""A Keras file runs no code and reaches no other file, and each fault in it gets one clear error."""

import base64
import gzip
import json
import marshal
import shutil
import struct
import sys
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors
from support.keras_files import FEEDS, FOLDER, edited_hdf5, expected, members_of, with_config, zipped

HDF5, ARCHIVE = ((FOLDER / name).read_bytes() for name in ("keras2.h5", "keras3.keras"))
KERNEL = "model_weights/scores/scores/kernel:0"


def with_kernel(make):
    def edit(file):
        del file[KERNEL]
        make(file)

    return edited_hdf5(HDF5, edit)


@pytest.mark.parametrize("name", ["keras2.h5", "keras3.keras"])
def test_all_that_is_custom_is_named_at_once_and_none_of_it_runs(tmp_path, monkeypatch, name):
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    code = base64.b64encode(marshal.dumps(compile("raise SystemExit", "", "exec"))).decode()
    saved = [code, None, None] if name.endswith("h5") else {"class_name": "__lambda__", "config": {"code": code}}

    def edit(entries):
        entries["both"] |= {"class_name": "Lambda", "config": {"name": "both", "function": saved, "module": "planted"}}
        entries["shared"] |= {"module": "planted", "registered_name": "Mine>Dense"}
        entries["eyes"]["config"]["layers"][1]["config"]["activation"] = "os.system"

    with pytest.raises(errors.UnimplementedError, match="custom_objects=") as raised:
        gk.compile(content := with_config(name, edit))
    assert raised.value.wanted.keys() == {"both", "Dense", "os.system"} and "planted" not in sys.modules
    supplied = {"both": lambda xs: gk.ops.concat(xs, 1), "Mine>Dense": gk.keras.layers.Dense, "os.system": lambda x: x}
    found = gk.compile(content, custom_objects=supplied, target="reference")(**FEEDS)
    np.testing.assert_allclose(found, expected(name), rtol=1e-5)


def test_what_only_training_needs_may_be_missing():
    def edit(entries):
        entries["scores"]["config"] |= {
            f"kernel_{role}": {"class_name": "Mine"} for role in ("initializer", "constraint")
        }

    found = gk.compile(with_config("keras2.h5", edit), target="reference")(**FEEDS)
    np.testing.assert_allclose(found, expected("keras2"), rtol=1e-5)


def test_no_other_file_is_read(tmp_path):
    with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
        file["secret"] = np.ones((4, 3), np.float32)
    layout = h5py.VirtualLayout((4, 3), np.float32)
    layout[:] = h5py.VirtualSource(other, "secret", (4, 3))
    for make, words in [
        (lambda file: file.__setitem__(KERNEL, h5py.ExternalLink(other, "secret")), "external link"),
        (lambda file: file.__setitem__(KERNEL, h5py.SoftLink("/elsewhere")), "soft link"),
        (lambda file: file.create_dataset(KERNEL, (4, 3), "f4", external=[(other, 0, 48)]), "external storage"),
        (lambda file: file.create_virtual_dataset(KERNEL, layout), "external storage"),
    ]:
        with pytest.raises(errors.PermissionDeniedError, match=f"kernel:0.*{words}"):
            gk.compile(with_kernel(make))


def changed(layer, **config):
    return with_config("keras2.h5", lambda entries: entries[layer]["config"].update(config))


def rewired(layer, source):
    return with_config("keras2.h5", lambda entries: entries[layer].update(inbound_nodes=[[[source, 0, 0, {}]]]))


def with_attributes(**attrs):
    return edited_hdf5(HDF5, lambda file: file.attrs.update(attrs))


FAULTS = {
    "HDF5 file is damaged or cut short": lambda: HDF5[:-999],
    "an object of an impossible size": lambda: (
        HDF5[: (heap := HDF5.index(b"GCOL") + 16)] + bytes(16) + HDF5[heap + 16 :]
    ),
    "archive is damaged or cut short": lambda: ARCHIVE[:-999],
    "JSON is damaged or cut short": lambda: (FOLDER / "keras3.json").read_bytes()[:-9],
    "a method that Keras does not use": lambda: zipped(members_of("keras3.keras"), zipfile.ZIP_LZMA),
    "has no model.weights.h5": lambda: zipped(dict(list(members_of("keras3.keras").items())[:2])),
    "only weights.*JSON config.*weights=": lambda: (FOLDER / "keras3.weights.h5").read_bytes(),
    "a config has no weights.*weights=": lambda: (FOLDER / "keras2.json").read_bytes(),
    "neither a Keras model nor its weights": lambda: edited_hdf5(
        HDF5, lambda f: (f.clear(), f.attrs.clear(), f.create_dataset("x", data=[1]))
    ),
    r"'scores'.*\(4, 3\).*\(3, 4\)": lambda: with_kernel(lambda f: f.create_dataset(KERNEL, (3, 4), "f4")),
    r"'scores'.*\(4, 2000000000\).*\(4, 3\)": lambda: changed("scores", units=2 * 10**9),
    "'scores'.*has 1 weights, but the file has 2": lambda: changed("scores", use_bias=False),
    "'scores'.*no argument 'wings'": lambda: changed("scores", wings=2),
    "expands from.*constant_bytes": lambda: with_kernel(lambda f: f.create_dataset(KERNEL, (1 << 15, 1 << 14), "f4")),
    "'shared' takes a tensor that no layer gives": lambda: rewired("shared", "scores"),
    "Keras 1.2.2 wrote this": lambda: with_attributes(keras_version="1.2.2"),
    "nested too deeply": lambda: with_attributes(model_config="[" * 99999),
    "not of a model": lambda: with_attributes(model_config=json.dumps({"class_name": "Dense", "config": {"units": 1}})),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named(tmp_path, words):
    (path := tmp_path / "model").write_bytes(FAULTS[words]())
    for read in (gk.compile, gk.keras.models.load_model):
        with pytest.raises(errors.OpError, match=words) as raised:
            read(path)
        assert not isinstance(raised.value, errors.InternalError)
        assert raised.value.message.count(str(path)) == ("deeply" not in words)


def test_layers_of_compression_count_as_one(monkeypatch):
    monkeypatch.setenv("GRAPHKILN_LIMITS", "constant_bytes=1MiB")
    members = members_of("keras3.keras") | {"assets/padding": bytes(4 << 20)}
    for content in (zipped(members, zipfile.ZIP_DEFLATED), gzip.compress(zipped(members))):
        with pytest.raises(errors.ResourceExhaustedError, match="constant_bytes"):
            gk.compile(content)


def test_a_member_is_read_no_further_than_its_stated_size():
    content = bytearray(zipped(members_of("keras3.keras") | {"assets/padding": bytes(64 << 20)}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, 10)
    tracemalloc.start()
    try:
        with pytest.raises(errors.DataLossError, match="CRC"):
            gk.compile(bytes(content))
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def test_models_that_each_call_the_last_twice_are_bounded():
    x = gk.keras.Input((1,))
    model = gk.keras.Model(x, gk.keras.layers.Dense(1)(x))
    with pytest.raises(errors.ResourceExhaustedError, match="calls of layers"):
        for _ in range(40):
            x = gk.keras.Input((1,))
            model = gk.keras.Model(x, model(model(x)))


def test_weights_that_could_be_either_file_are_asked_for(tmp_path):
    shutil.copy(FOLDER / "keras2.json", tmp_path)
    for name in ("best.h5", "last.h5"):
        shutil.copy(FOLDER / "keras2.weights.h5", tmp_path / name)
    with pytest.raises(errors.NotFoundError, match=r"best\.h5, last\.h5.*weights="):
        gk.compile(tmp_path / "keras2.json")


def test_the_options_of_other_formats_are_refused():
    with pytest.raises(errors.InvalidArgumentError, match="no signatures"):
        gk.compile(HDF5, signature="train")
    with pytest.raises(errors.InvalidArgumentError, match="only for Keras"):
        gk.compile(FOLDER.parents[2] / "released" / "loop-1.mlir", weights=FOLDER / "keras2.h5")


def test_without_h5py_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(errors.UnimplementedError, match="pip install 'h5py'"):
        gk.compile(FOLDER / "keras3.keras")
