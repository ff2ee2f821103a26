"""Keras's files through `gk.compile`, the commands and `load_model`."""

import gzip
import json
import pickle
import shutil
import zipfile

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln._serving.server.versions import model_in
from graphkiln.tools.cli import main
from support.keras_files import FEEDS, FOLDER, MODELS, edited_hdf5, expected, members_of, with_config, zipped


def check(source, name, **options):
    (found,) = gk.compile(source, **{"target": "reference"} | options).run(FEEDS)
    np.testing.assert_allclose(found, expected(name), rtol=1e-5, atol=1e-6)


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("name", MODELS)
def test_a_file_gives_the_answer_of_the_keras_that_wrote_it(name):
    model = gk.compile(FOLDER / name)
    assert [(x.name, x.shape) for x in model.inputs] == [("image", (None, 5, 5, 2)), ("words", (None, None))]
    assert [(y.name, y.shape) for y in model.outputs] == [("scores", (None, 3))]
    np.testing.assert_allclose(model(**FEEDS), expected(name), rtol=1e-5, atol=1e-6)


def test_the_content_decides(tmp_path):
    check((FOLDER / "keras2.h5").read_bytes(), "keras2")
    (tmp_path / "model.pb").write_bytes(gzip.compress((FOLDER / "keras3.keras").read_bytes()))
    check(tmp_path / "model.pb", "keras3")


def test_an_archive_may_be_unpacked_or_packed_again(tmp_path):
    zipfile.ZipFile(FOLDER / "keras2.keras").extractall(tmp_path)
    check(tmp_path, "keras2")
    again = {f"model/{name}": data for name, data in reversed(members_of("keras3.keras").items())}
    check(zipped(again | {"__MACOSX/model/._config.json": b"\0"}, zipfile.ZIP_DEFLATED), "keras3")


def test_paths_as_windows_and_keras_2_13_wrote_them():
    def rename(file):
        for name in list(file["layers"]):
            file.move(f"layers/{name}", f"_layer_checkpoint_dependencies\\{name}")

    members = members_of("keras2.keras")
    check(zipped(members | {"model.weights.h5": edited_hdf5(members["model.weights.h5"], rename)}), "keras2")


def test_long_lists_of_names_come_in_pieces():
    def split(file):
        names = (attrs := file["model_weights"].attrs).pop("layer_names")
        attrs.update(layer_names0=np.array(names[:2], "S"), layer_names1=np.array(names[2:], "S"))

    check(edited_hdf5((FOLDER / "keras2.h5").read_bytes(), split), "keras2")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("beside", ["net.h5", "Net_Weights.H5", "anything.hdf5"])
def test_a_config_finds_its_weights(tmp_path, encoding, beside):
    text = json.dumps(json.loads((FOLDER / "keras2.json").read_text()), indent=2)
    (tmp_path / "net.json").write_text(f"\n{text}\n", encoding, newline="\r\n")
    shutil.copy(FOLDER / "keras2.weights.h5", tmp_path / beside)
    check(tmp_path / "net.json", "keras2")


@pytest.mark.parametrize("weights", ["keras3.keras", "keras3.weights.h5"])
def test_weights_may_be_named(weights):
    check((FOLDER / "keras3.json").read_text().encode(), "keras3", weights=FOLDER / weights)


def test_the_cache_never_serves_other_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_MIB", "64")
    model = gk.keras.Sequential([gk.keras.Input((1,)), gk.keras.layers.Dense(1, use_bias=False)])
    (tmp_path / "model.json").write_text(model.to_json())
    model.save(tmp_path / "whole.keras")
    for value in (2.0, 3.0):
        model.set_weights([[[value]]])
        model.save_weights(weights := tmp_path / "model.weights.h5")
        for source, options in (("model.json", {}), ("whole.keras", {"weights": str(weights)})):
            assert gk.compile(tmp_path / source, cache=tmp_path / "cache", **options)([[1]]) == value


@pytest.mark.parametrize(("version", "row"), [("2.3.1", [0, 2, 4, 4]), ("2.2.4-tf", [0, 1, 3, 4])])
def test_bilinear_upsampling_is_that_of_the_keras_that_wrote_it(version, row):
    layer = {"name": "up", "interpolation": "bilinear", "batch_input_shape": [None, 1, 2, 1]}
    config = {"class_name": "Sequential", "config": [{"class_name": "UpSampling2D", "config": layer}]}
    model = gk.keras.models.model_from_json(json.dumps(config | {"keras_version": version}))
    assert pickle.loads(pickle.dumps(model)).predict(np.reshape([0, 4], (1, 1, 2, 1)))[0, 0, :, 0].tolist() == row


def test_any_layer_may_be_an_output_or_an_input():
    first = gk.compile(FOLDER / "keras3.keras", outputs=["both"], target="reference")
    rest = gk.compile(FOLDER / "keras3.keras", ["both"], target="reference")
    np.testing.assert_allclose(rest(first(**FEEDS)), expected("keras3"), rtol=1e-5)
    assert [x.name for x in gk.compile(FOLDER / "keras2.h5", outputs=["eyes:0"], target="reference").inputs] == [
        "image"
    ]
    with pytest.raises(gk.errors.NotFoundError, match=r"'score' in outputs is not a layer.*'scores'"):
        gk.compile(FOLDER / "keras2.h5", outputs=["score"])
    with pytest.raises(gk.errors.InvalidArgumentError, match="depend on 'words'"):
        gk.compile(FOLDER / "keras2.h5", ["image"])


def test_shapes_and_constants():
    options = {"shapes": {"image": [3, 5, 5, 2]}, "constants": {"words": FEEDS["words"]}}
    model = gk.compile(FOLDER / "keras2.h5", target="reference", **options)
    assert [x.shape for x in model.inputs + model.outputs] == [(3, 5, 5, 2), (3, 3)]
    np.testing.assert_allclose(model(FEEDS["image"]), expected("keras2"), rtol=1e-5)


def test_what_follows_from_the_tf_dialect(tmp_path):
    model = gk.compile(FOLDER / "keras2.h5", batching=gk.Batching(8, 100))
    assert model.why_unbatched is None
    np.testing.assert_allclose(model(**FEEDS), expected("keras2"), rtol=1e-5)
    assert "f16" in command("translate", FOLDER / "keras2.h5", "--amp", "float16")
    with gk.Session(FOLDER / "keras2.h5", target="reference") as session:
        found = session.run("scores:0", {f"{name}:0": x for name, x in FEEDS.items()})
    np.testing.assert_allclose(found, expected("keras2"), rtol=1e-5)


@pytest.mark.parametrize("written", ["model.mlir", "model.pb", "model.kiln"])
def test_the_commands_convert_it(tmp_path, written):
    verb = "compile" if written.endswith("kiln") else "translate"
    command(verb, FOLDER / "keras3.json", "--weights", FOLDER / "keras3.keras", "-o", tmp_path / written)
    check(tmp_path / written, "keras3", inputs=["image", "words"], outputs=["scores"])


def test_the_commands_take_custom_objects_from_a_file(tmp_path):
    def make_custom(entries):
        entries["both"]["class_name"] = "Joined"
        entries["shared"]["config"]["activation"] = "squash"

    (tmp_path / "model.h5").write_bytes(with_config("keras2.h5", make_custom))
    (tmp_path / "mine.py").write_text(
        "import graphkiln as gk\nclass Joined(gk.keras.layers.Concatenate): pass\n"
        "custom_objects = {'squash': gk.ops.tanh}\n"
    )
    given = tmp_path / "model.h5", "--custom-objects", tmp_path / "mine.py"
    report = command("inspect", *given)
    assert "Keras HDF5" in report and "\nOutputs:\n  scores" in report and "--custom-objects" in report
    np.savez(tmp_path / "in.npz", **FEEDS, scores=expected("keras2"))
    inputs = [part for name in FEEDS for part in ("--input", f"{name}={tmp_path / name}.npy")]
    for name, x in FEEDS.items():
        np.save(tmp_path / name, x)
    assert "agrees" in command("verify", *given, *inputs, "--recorded", tmp_path / "in.npz")


def test_the_server_finds_the_model_among_its_companions(tmp_path):
    (tmp_path / "labels.json").write_text('{"class_name": ["cat"]}')
    for name in ("keras2.weights.h5", "keras2.json", "keras2.keras"):
        shutil.copy(FOLDER / name, tmp_path)
        assert model_in(tmp_path).name == name
    (tmp_path / "graph.pb").touch()
    assert model_in(tmp_path).name == "graph.pb"


@pytest.mark.parametrize("name", ["keras2.h5", "keras3.keras"])
def test_a_loaded_model_is_saved_whole(tmp_path, name):
    model = gk.keras.models.load_model(FOLDER / name)
    np.testing.assert_allclose(model.predict(FEEDS, batch_size=2), expected(name), rtol=1e-5)
    model.save(tmp_path / "again.keras")
    check(tmp_path / "again.keras", name)
    check(pickle.loads(pickle.dumps(model)), name)
    model.save_weights(tmp_path / "model.weights.h5")
    (copy := gk.keras.models.model_from_json(model.to_json())).load_weights(tmp_path / "model.weights.h5")
    check(copy, name)


def test_weights_by_name_leave_the_other_layers():
    x = gk.keras.Input((2,))
    model = gk.keras.Model(x, gk.keras.layers.Dense(5, name="scores")(gk.keras.layers.Dense(2, name="shared")(x)))
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"'scores'.*\(2, 5\).*\(4, 3\)"):
        model.load_weights(FOLDER / "keras2.h5", by_name=True)
    assert all(map(np.array_equal, model.get_weights(), before))
    with pytest.warns(UserWarning, match="'scores'"):
        model.load_weights(FOLDER / "keras2.h5", by_name=True, skip_mismatch=True)
    with h5py.File(FOLDER / "keras2.h5") as file:
        np.testing.assert_array_equal(model.get_weights()[0], file["model_weights/shared/shared/kernel:0"])
    np.testing.assert_array_equal(model.get_weights()[2], before[2])


def test_released_files_open():
    released = FOLDER.parents[2] / "released"
    saved = gk.keras.models.load_model(released / "keras-1.keras")
    for model in (saved, pickle.loads((released / "keras-1.pickle").read_bytes())):
        assert model.predict([[1, 1]]).tolist() == [[5, 1]] and model.compiled


def test_the_cache_never_serves_other_custom_objects(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_MIB", "64")
    gk.keras.Sequential([gk.keras.Input((1,)), gk.keras.layers.Activation("relu")]).save(path := tmp_path / "m.keras")
    for objects, result in [({}, 2), ({"relu": gk.ops.negative}, -2), ({"relu": gk.ops.square}, 4), ({}, 2)]:
        with gk.keras.saving.custom_object_scope(objects):
            assert gk.compile(path, cache=tmp_path / "cache")([[2]]) == result


def test_a_function_of_the_users_is_not_taken_for_a_builtin_of_its_name(tmp_path):
    def gelu(x):
        return -x

    gk.keras.Sequential([gk.keras.Input((1,)), gk.keras.layers.Activation(gelu)]).save(tmp_path / "m.keras")
    with pytest.raises(gk.errors.UnimplementedError, match="'gelu'"):
        gk.compile(tmp_path / "m.keras")


def test_a_folder_keeps_its_vocabulary(tmp_path):
    (lookup := gk.keras.layers.StringLookup()).adapt(["b", "a", "b"])
    gk.keras.Sequential([gk.keras.Input((), dtype="string"), lookup]).save(tmp_path / "m.keras")
    zipfile.ZipFile(tmp_path / "m.keras").extractall(tmp_path / "folder")
    assert gk.compile(tmp_path / "folder", target="reference")(["a", "b", "c"]).tolist() == [2, 1, 0]


def test_load_model_takes_a_stream_and_raises_what_scripts_catch(tmp_path):
    with open(FOLDER / "keras2.h5", "rb") as stream:
        check(gk.keras.models.load_model(stream), "keras2")
    for kind in (OSError, ValueError, gk.errors.NotFoundError):
        with pytest.raises(kind, match="no such file"):
            gk.keras.models.load_model(tmp_path / "absent.h5")
