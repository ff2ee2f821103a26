"""Small files that the real Keras 2 and 3 wrote, and changed copies of them."""

import io
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np

FOLDER = Path(__file__).parents[1] / "facades" / "keras" / "files"
MODELS = ["keras2.h5", "keras2.keras", "keras2.json", "keras3.keras", "keras3.json"]
RECORDED = dict(np.load(FOLDER / "recorded.npz"))
FEEDS = {name: RECORDED[name] for name in ("image", "words")}


def expected(name):
    return RECORDED[name.partition(".")[0]]


def members_of(name):
    with zipfile.ZipFile(FOLDER / name) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def edited_hdf5(data, edit):
    with h5py.File(content := io.BytesIO(data), "r+") as file:
        edit(file)
    return content.getvalue()


def with_config(name, edit):
    """The file's content, after `edit` has changed the config's entries, which it gets by their names."""

    def edited(text):
        config = json.loads(text)
        edit({entry["name"]: entry for entry in config["config"]["layers"]})
        return json.dumps(config)

    if name.endswith(".keras"):
        members = members_of(name)
        return zipped(members | {"config.json": edited(members["config.json"])})
    return edited_hdf5(
        (FOLDER / name).read_bytes(), lambda file: file.attrs.update(model_config=edited(file.attrs["model_config"]))
    )
