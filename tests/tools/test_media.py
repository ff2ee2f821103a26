"""Photographs and sounds from the command line, and their labels."""

import csv
import json
import shlex
import wave
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from graphkiln import TensorSpec
from graphkiln.tools.cli import main
from graphkiln.tools.readers.label_files import read_labels
from graphkiln.tools.readers.media import PREPROCESSING, pixels_of
from graphkiln.tools.scoring.source import Reading
from support.graph_builder import Graph, shape_attr

Image = pytest.importorskip("PIL.Image")
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/sub").mkdir(parents=True)


def run(flags, shape, dtype=np.float32, mean_over=None, status=0):
    g = Graph()
    x = g.placeholder("x", shape, dtype)
    g.op("Mean", x, g.const(mean_over, np.int32), name="y") if mean_over else g.op("Identity", x, name="y")
    Path("m.pb").write_bytes(g.proto.SerializeToString())
    result = CliRunner().invoke(main, shlex.split(f"run m.pb --target reference {flags}"), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def rows(*arguments, **options):
    return list(map(json.loads, run(*arguments, **options).stdout.splitlines()))


@pytest.mark.parametrize(
    ("shape", "dtype", "axes"),
    [([None, 8, 8, 3], np.float32, [1, 2]), ([4, 3, 8, 8], np.uint8, [2, 3]), ([8, 8, 3], np.float32, [0, 1])],
)
@pytest.mark.filterwarnings("default")
def test_a_folder_as_people_have_it(shape, dtype, axes):
    red = Image.new("RGB", (7, 9), (255, 0, 0))
    red.convert("RGBA").save("in/A.PNG")
    red.convert("CMYK").save("in/b é.tif")
    red.convert("P").save("in/c.gif")
    Image.new("L", (3, 2), 9).save("in/sub/d.JPG")
    Image.fromarray(np.full((2, 2), 200 * 257, np.uint16)).save("in/sub/e.png")
    for name in (".DS_Store", "Thumbs.db", "._A.PNG", "notes.txt"):
        Path("in", name).write_bytes(b"\0\5")
    result = run("--records in --resize", shape, dtype, axes)
    found = {Path(row["file"]).name: row["y:0"] for row in map(json.loads, result.stdout.splitlines())}
    reds = dict.fromkeys(["A.PNG", "b é.tif", "c.gif"], [255, 0, 0])  # noqa: RUF024
    assert list(found.items()) == [*reds.items(), ("d.JPG", [9] * 3), ("e.png", [200] * 3)]
    assert "notes.txt, as not among the images" in result.stderr


def test_each_damaged_image_is_named_and_the_rest_are_scored():
    Image.fromarray(PIXELS).save("=good.png")
    for number in range(11):
        Path(f"in/{number:02}.png").write_bytes(Path("=good.png").read_bytes()[: 8 * number])
    assert "00.png: cannot read this image" in run("--records in", [None, 5, 6, 3], status=1).stderr
    told = run("--records in =good.png --skip-bad -o out.csv", [None, 5, 6, 3]).stderr
    assert all(f"{number:02}.png: cannot read" in told for number in range(11))
    assert list(csv.reader(Path("out.csv").read_text().splitlines()))[1][:3] == [
        "12",
        "'=good.png",
        f"{PIXELS.flat[0]}.0",
    ]


def test_a_photograph_is_upright_and_has_the_size_asked_for():
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(PIXELS).save("a.png", exif=exif)
    assert rows("-i x=a.png -o -", [None, 6, 5, 3]) == [{"y:0": [np.rot90(PIXELS, -1).tolist()]}]
    assert "is 5x6, but 'x' takes 6x5; give --resize" in run("-i x=a.png", [1, 5, 6, 3], status=1).stderr
    assert "[1,2,7,3]" in run("-i x=a.png --resize 7x2", [None, None, None, 3]).stdout
    assert "[1,49]" in run("-i x=a.png --resize 7", [None, 49]).stdout
    for flags, dtype, words in [("--resize", np.float32, "no one size"), ("--preprocess tf", np.uint8, "takes uint8")]:
        assert words in run(f"--records a.png --skip-bad {flags}", [None, None, None, 3], dtype, status=1).stderr


def test_gray_keeps_its_axes_and_its_16_bits():
    Image.fromarray(PIXELS[:, :3, 0]).save("narrow.png")
    assert rows("-i x=narrow.png -o -", [None, 5, 3]) == [{"y:0": [PIXELS[:, :3, 0].tolist()]}]
    Image.fromarray(np.array([[1000]], np.uint16)).save("depth.png")
    assert rows("-i x=depth.png -o -", None) == [{"y:0": [[[[1000]]]]}]
    Image.fromarray(np.array([[3, 200]], np.uint16)).save("mask.png")
    assert rows("-i x=mask.png -o -", [None, None], np.uint8) == [{"y:0": [[3, 200]]}]
    assert rows("-i x=mask.png --preprocess none -o -", [None, None], np.uint8) == [{"y:0": [[0, 1]]}]


def test_a_flag_that_would_do_nothing_is_refused():
    assert "no --input decodes one" in run("-i x=[1] --preprocess tf", [1], status=1).stderr
    with wave.open("a.wav", "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
    assert "is for images" in run("-i x=a.wav --preprocess tf", [None], status=1).stderr
    assert "no one size" in run("--records a.wav --resize", [None], status=1).stderr


def test_a_model_of_examples_takes_the_bytes_as_its_feature():
    g = Graph()
    none = g.const([], object)
    operands = g.placeholder("examples", [None], object), none, none, g.const([b"image/encoded"], object), none, [none]
    unused = dict.fromkeys(("sparse_types", "ragged_value_types", "ragged_split_types"), ())
    g.op("ParseExampleV2", *operands, num_sparse=0, dense_shapes=(shape_attr([]),), name="y", **unused)
    Path("m.pb").write_bytes(g.proto.SerializeToString())
    Path("a.jpg").write_text("one")
    result = CliRunner().invoke(main, shlex.split("run m.pb --target reference --records a.jpg"))
    assert json.loads(result.stdout) == {"file": "a.jpg", "y:0": "one"}


@pytest.mark.parametrize("shape", [[], None, [None], [None, 1]])
def test_a_model_of_strings_takes_the_bytes(shape):
    Path("in/a.jpg").write_text("one"), Path("in/b.jpg").write_text("two")
    assert [np.ravel(row["y:0"]).tolist() for row in rows("--records in", shape, object)] == [["one"], ["two"]]


@pytest.mark.parametrize("shape", [[None, 3], [3, 1], [3], [2, 3, 1]])
def test_sounds_are_mixed_down_and_fitted(shape):
    with wave.open("in/a.WAV", "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.array([[16384, 0], [-32768, -32768]], "<i2").tobytes())
    assert "2 samples at 8000 Hz" in run("--records in", shape, status=1).stderr
    (row,) = rows("--records in --resize", shape)
    assert (row["sample_rate"], np.ravel(row["y:0"]).tolist()) == (8000, [0.25, -1, 0])


@pytest.mark.oracle
def test_scalings_and_resizing_are_those_of_keras_and_tensorflow():
    tf = pytest.importorskip("tensorflow")
    Image.fromarray(PIXELS).save("a.png")
    data, spec = Path("a.png").read_bytes(), TensorSpec((None, None, 3), np.dtype(np.float32), "x")
    for name in PREPROCESSING.keys() - {"none", "unit", "tf", "torch", "caffe"}:
        expected = getattr(tf.keras.applications, name).preprocess_input(PIXELS.astype(np.float32))
        np.testing.assert_allclose(pixels_of(data, spec, Reading(preprocess=name)), expected, atol=1e-5, err_msg=name)
    for size in ((3, 2), (11, 8)):  # Pillow rounds to whole levels after each axis
        expected = tf.image.resize(PIXELS, size[::-1], antialias=True)
        np.testing.assert_allclose(pixels_of(data, spec, Reading(resize=size)), expected, atol=1.01)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffcat, tabby\r\n20 mph\r\nfox\r\n\r\n",
        "n01440764 cat, tabby\nn01443537 20 mph\nn01484850 fox",
        "2  fox\n0  cat, tabby\n1  20 mph",
        "0:cat, tabby\n1:20 mph\n2:fox",
        'index,mid,display_name\n0,/m/a,"cat, tabby"\n1,/m/b,20 mph\n2,/m/c,fox',
        "My classes;\n;\nName;ID\nfox;2.0\ncat, tabby;0\n20 mph;1",
        '["cat, tabby", "20 mph", "fox"]',
        '{"0": ["n01440764", "cat, tabby"], "2": ["n01484850", "fox"], "1": ["n01443537", "20 mph"]}',
        "{0: 'cat, tabby',\n 1: '20 mph',\n 2: 'fox'}",
        '{"fox": 2, "cat, tabby": 0, "20 mph": 1}',
        '{"depth": 3, "id2label": {"0": "cat, tabby", "1": "20 mph", "2": "fox"}}',
    ],
)
def test_labels_as_they_are_published(text):
    Path("labels").write_bytes(text.encode())
    assert read_labels("labels", None) == {0: "cat, tabby", 1: "20 mph", 2: "fox"}


def test_the_best_classes_and_a_background_that_shifts_nothing():
    Path("l.txt").write_text("cat\ndog\nfox")
    Path("in.csv").write_text("x_0,x_1,x_2,x_3\n3,1,5,3\n")
    assert "--label-offset 1" in run("--records in.csv --labels l.txt --skip-bad", [None, 4], status=1).stderr
    assert rows("--records in.csv --labels l.txt --label-offset 1 --top 3", [None, 4]) == [
        {"label": ["dog", "0", "fox"], "class": [2, 0, 3], "score": [5, 3, 3]}
    ]
    assert rows("-i x=[1,2,0] --labels l.txt -o -", [3]) == [{"label": ["dog"], "class": [1], "score": [2]}]
    Path("l.txt").write_text("1 cat\n2 dog\n3 fox")
    assert "class 0 is 'cat'" in run("-i x=[1,2,0] --labels l.txt", [3], status=1).stderr
