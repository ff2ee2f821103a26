"""`graphkiln run --records`."""

import bz2
import csv
import gzip
import json
import os
import shlex
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from graphkiln._formats.compression import deflated
from graphkiln._formats.record_streams import framed
from graphkiln._formats.schema import message_class
from graphkiln.tools.cli import main
from graphkiln.tools.readers.numbers import Ambiguous, read_number
from support.graph_builder import Graph, element, shape_attr

ROWS = [["name", "unit_price", "count"], ["Zoë", "1.5", "2"], ["b c", "-1234.25", "1000"]]
SCORES = [{"total:0": 3.0, "label:0": "Zoë"}, {"total:0": -1234250.0, "label:0": "b c"}]
OBJECTS = [{"name": name, "unit_price": float(price), "count": int(count)} for name, price, count in ROWS[1:]]
LINES = [json.dumps(record, ensure_ascii=False) for record in OBJECTS]


def save(graph, name):
    Path(name).write_bytes(graph.proto.SerializeToString())


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def finish(g, price, count, name):
        g.op("Mul", price, g.op("Cast", count, DstT=element(np.float32)), name="total")
        g.op("Identity", name, name="label")

    types = {"unit_price": np.float32, "count": np.int64, "name": object}
    finish(g := Graph(), *(g.placeholder(name, [None], dtype) for name, dtype in types.items()))
    save(g, "named.pb")
    g = Graph()
    none, keys = g.const([], object), g.const([name.encode() for name in types], object)
    defaults = [g.const([]), g.const(7, np.int64), g.const([], object)]
    unused = dict.fromkeys(("sparse_types", "ragged_value_types", "ragged_split_types"), ())
    operands = g.placeholder("examples", [None], object), none, none, keys, none, defaults
    finish(g, *g.op("ParseExampleV2", *operands, num_sparse=0, dense_shapes=(shape_attr([]),) * 3, **unused))
    save(g, "parsing.pb")
    for name, shape in (("rows", [None, 2]), ("fixed", [3, 2]), ("ragged", [None, None])):
        g = Graph()
        g.op("Neg", g.placeholder("x", shape), name="y")
        save(g, f"{name}.pb")


def run(content, flags="", name="in.csv", model="named", status=0):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    result = CliRunner().invoke(
        main, shlex.split(f"run {model}.pb --target reference --records {name} {flags}"), catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


def scores(*arguments, **options):
    return list(map(json.loads, run(*arguments, **options).stdout.splitlines()))


def table(rows=ROWS, delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def example(record):
    kinds = {str: "bytes_list", float: "float_list", int: "int64_list"}
    feature = {key: {kinds[type(x)]: {"value": [x.encode() if isinstance(x, str) else x]}} for key, x in record.items()}
    feature = {key: message_class("Feature")(**fields) for key, fields in feature.items()}  # as old protobufs need
    return message_class("Example")(features={"feature": feature}).SerializeToString()


RECORDS = b"".join(framed(example(record)) for record in OBJECTS)
ENCODINGS = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
TABLES = {
    **{f"separator {mark!r}": table(delimiter=mark) for mark in (",", ";", "\t", "|", ", ", " ; ")},
    **{f"line end {end!r}": table(end=end) for end in ("\r\n", "\r", ",,\n")},
    **{encoding: table().encode(encoding) for encoding in ENCODINGS},
    "header case": table([["NAME", "Unit Price", "Count"], *ROWS[1:]]),
    "empty rows": "\n" + table(end="\n\n,,\n  \n").rstrip(),
    "title": "Count of orders, by name\n\n" + table(),
    "title that names a column": "count,,\n" + table(),
    "declared separator": "sep=:\n" + table(delimiter=":"),
    "other order and columns": table([["x", *row[::-1]] for row in ROWS]),
    "quoted": table([[f'"{cell}"' for cell in row] for row in ROWS]),
    "header again": table([*ROWS[:2], ROWS[0], ROWS[2]]),
    "decimal commas": "name;unit_price;count\nZoë;1,5;2\nb c;-1.234,25;1.000\n",
    "dressed numbers": 'name,unit_price,count\nZoë,150%,2.0\nb c,"($1,234.25)","1,000"\n',
    "pasted from Markdown": f"```csv\n{table()}```\n",
    "header of NumPy": "# " + table(delimiter=" ").replace("b c", '"b c"'),
    "gzip": gzip.compress(table().encode()),
}
JSONS = {
    **{f"line end {end!r}": end.join(LINES) for end in ("\n", "\r\n", "\r", ",\n", "\n\x1e")},
    **{encoding: "\n".join(LINES).encode(encoding) for encoding in ENCODINGS},
    "key case": "\n".join([LINES[0].replace("unit_price", "Unit Price"), LINES[1].replace("name", "NAME")]),
    "empty rows": "\n" + "\n\n \n".join(LINES) + "\n\n",
    "title": "\n".join(["Orders of May", "// a comment", *LINES]),
    "pasted from Markdown": f"```json\n{json.dumps(OBJECTS)}\n```\n",
    "list": json.dumps(OBJECTS),
    "indented list": json.dumps({"instances": OBJECTS}, indent=2),
    "request to a server": json.dumps({"signature_name": "s", "instances": OBJECTS}),
    "list among other members": json.dumps({"page": 1, "data": OBJECTS, "more": False}),
    "lines that begin with a list": "\n".join(json.dumps({"records": [{}], **record}) for record in OBJECTS),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in OBJECTS),
    "numbers as text": "\n".join(json.dumps(dict(zip(ROWS[0], row))) for row in ROWS[1:]),
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_as_people_save_them(form):
    assert scores(TABLES[form]) == SCORES


@pytest.mark.parametrize("form", JSONS)
def test_json_as_people_save_it(form):
    assert scores(JSONS[form], name="in.jsonl") == SCORES


@pytest.mark.parametrize("model", ["named", "parsing"])
@pytest.mark.parametrize(
    "content", [RECORDS, gzip.compress(RECORDS), zlib.compress(RECORDS), table(), "\n".join(LINES)], ids=range(5)
)
def test_each_format_feeds_each_kind_of_model(model, content):
    assert scores(content, "in in --batch-size 1", name="in", model=model) == SCORES * 3


def test_snappy_records_are_told_from_other_files_that_begin_with_zero():
    packed = b"".join(deflated([RECORDS[:20], RECORDS[20:]], "SNAPPY"))
    assert scores(packed, name="in") == scores(table().encode("utf-16-be"), name="in") == SCORES
    assert "SNAPPY data is damaged after offset 20" in run(packed[:-1], name="in", status=1).stderr


def test_an_empty_cell_takes_the_default_of_its_feature():
    assert scores("name,unit_price,count\na,2,\n", model="parsing") == [{"total:0": 14.0, "label:0": "a"}]
    assert "no column for count" in run("name,unit_price\na,2\n", model="parsing").stderr


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("1,2.5\n3,4\n", ""),
        ("1;2,5\n3;4\n", ""),
        ("Survey 2024\n\na\tb\n1\t2.5\n3\t4\n", ""),
        (",a,b\n0,1,2.5\n1,3,4\n", ""),
        (",0,1\n0,1,2.5\n1,3,4\n", ""),
        ("0,1\n1.0,2.5\n3.0,4.0\n", ""),
        ("# a b\n1 2.5\n3 4\n", ""),
        ("# written by a script\n1 2.5\n3 4\n", ""),
        ("x\n[1.  2.5]\n[3. 4.]\n", ""),
        ("x[1],id,x[0]\n2.5,9,1\n4,9,3\n", ""),
        ('x\n"[1, 2.5]"\n"[3, 4]"\n', ""),
        ("b,c,a\n2.5,0,1\n4,0,3\n", "--column x=a,b"),
        ("[1, 2.5]\n[3, 4]\n", "--format jsonl"),
        ("[[1, 2.5], [3, 4]]", "--format json"),
    ],
)
@pytest.mark.parametrize("model", ["rows", "fixed", "ragged"])
def test_columns_make_a_row_of_one_input(model, content, flags):
    assert scores(content, flags, model=model) == [{"y:0": [-1, -2.5]}, {"y:0": [-3, -4]}]


def test_what_may_be_a_mistake_gets_a_warning():
    assert "row of totals" in run(table([*ROWS, ["Total", "1", "2"]])).stderr
    assert "not a header" in run("0,1,2\n3,4,5\n", model="ragged").stderr
    assert "has no records" in run(table(ROWS[:1])).stderr


def test_records_of_different_lengths():
    assert scores("[1]\n[2, 3]\n[4, 5]\n", name="in.jsonl", model="ragged") == [
        {"y:0": y} for y in ([-1], [-2, -3], [-4, -5])
    ]


def save_signature(g, inputs, outputs):
    """A list of tensors is the parts of a sparse value, and a tuple those of a ragged one."""
    model = message_class("SavedModel")()
    signature = model.meta_graphs.add(graph_def=g.proto).signature_def["serving_default"]
    for infos, values in ((signature.inputs, inputs), (signature.outputs, outputs)):
        for key, value in values.items():
            if isinstance(value, list):
                coo = infos[key].coo_sparse
                coo.indices_tensor_name, coo.values_tensor_name, coo.dense_shape_tensor_name = (x.name for x in value)
            elif isinstance(value, tuple):
                infos[key].composite_tensor.type_spec.type_spec_class = 3
                for part in value:
                    infos[key].composite_tensor.components.add(name=part.name)
            else:
                infos[key].name = value.name
    Path("saved.pb").mkdir()
    Path("saved.pb/saved_model.pb").write_bytes(model.SerializeToString())


@pytest.mark.parametrize("flags", ["", "--batch-size 1"])
def test_a_sparse_output_has_a_row_for_each_record(flags):
    g = Graph()
    text = g.placeholder("text", [None], object)
    save_signature(g, {"text": text}, {"words": list(g.op("StringSplitV2", text, g.const(b"", object)))})
    # Two records with two words, so that each part happens to have a row for each.
    assert scores(" \na b\n", flags, name="in.txt", model="saved") == [
        {"words": {"indices": [], "values": []}},
        {"words": {"indices": [[0], [1]], "values": ["a", "b"]}},
    ]


@pytest.mark.parametrize("is_flattened", [False, True])
def test_ragged_inputs_and_outputs_are_lists(is_flattened):
    g = Graph()
    values, splits = g.placeholder("v", [None]), g.placeholder("s", [None], np.int64)
    inputs = {"x": values, "x_1": splits} if is_flattened else {"x": (values, splits)}
    save_signature(g, inputs, {"y": (g.op("Neg", values), splits)})
    for content in ('{"x": [0.1, 2]}\n{"x": []}\n{"x": [3]}', "[0.1, 2]\n[]\n[3]", 'x\n"[0.1, 2]"\n[]\n[3.]'):
        assert scores(content, name="in", model="saved") == [{"y": [-0.1, -2]}, {"y": []}, {"y": [-3]}]
    assert scores(framed(example({"x": 3.0})), name="in", model="saved") == [{"y": [-3]}]
    assert "nor a list for a ragged 'x'" in run("x\n3\n", model="saved", status=1).stderr


@pytest.mark.parametrize(
    ("content", "name", "shape", "texts"),
    [
        ('[1] a\n{"b": 2}\n', "in.txt", [None], ["[1] a", '{"b": 2}']),
        ('{"x": "a"}\n', "in.txt", [None], ["a"]),
        ('x\n""\n\nx\n', "in.csv", [None], ["", "x"]),
        ('x\tn\n"a" b\t1\n"c\t2\nd"\t3\n', "in.tsv", [None], ['"a" b', '"c', 'd"']),
        ('x\tn\n"a""\nb"\t1\n', "in.tsv", [None], ['a"\nb']),
        ("x\n\"['a', 'b c']\"\n['d' 'e']\n[f]\n", "in.csv", [None, None], [["a", "b c"], ["d", "e"], ["[f]"]]),
    ],
)
def test_texts_arrive_as_they_were_written(content, name, shape, texts):
    g = Graph()
    g.op("Identity", g.placeholder("x", shape, object), name="y")
    save(g, "echo.pb")
    assert scores(content, name=name, model="echo") == [{"y:0": text} for text in texts]


def test_long_json_is_read_in_blocks():
    assert scores(json.dumps([[n + 0.5, n] for n in range(30_000)]), name="in.json", model="rows") == [
        {"y:0": [-n - 0.5, -n]} for n in range(30_000)
    ]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("name,price,count\na,1,2\n", "in.csv", "no column 'unit_price'; it has 'name', 'price', 'count'"),
        ("name;unit_price;count\na;1.500;2\n", "in.csv", "line 2: 'unit_price': '1.500' could mean thousands"),
        ("name,unit_price,count\na,,2\n", "in.csv", "line 2: there is no value for 'unit_price'"),
        ("name,unit_price,count\na,1,2.5\n", "in.csv", "2.5, which does not fit"),
        ("name,unit_price,count\na,1,5,2\n", "in.csv", "line 2: this row has 4 cells"),
        ('name,unit_price,count\n"a,1,2\n', "in.csv", "line 2: the quotes are not balanced"),
        ("name,Name ,unit_price,count,name\na,a,1,2,a\n", "in.csv", "could be 'name'"),
        ('{"name": "a"}', "in.jsonl", "line 1: the record has no key 'unit_price:0', 'count:0'".replace(":0", "")),
        ("{'name': 1}", "in.jsonl", "line 1: not JSON"),
        (RECORDS[:-3], "in", f"truncated record at {len(framed(example(OBJECTS[0])))}"),
        (b"PK\x03\x04\0\0", "in.xlsx", "save it as CSV"),
        (bz2.compress(table().encode()), "in.csv.bz2", "compressed with bzip2"),
        ('{"name":{"0":"a"},"count":{"0":1}}', "in.json", 'save it with orient="records"'),
    ],
    ids=range(13),
)
def test_a_message_names_the_cause(content, name, message):
    assert message in run(content, name=name, status=1).stderr.replace(":0'", "'")


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "npz"])
def test_the_rows_before_a_bad_record_are_kept(suffix):
    rows = [f"{n},1" for n in range(11)]
    result = run("\n".join([*rows, "3,oops", "4,4"]), f"--batch-size 8 -o out.{suffix}", model="rows", status=1)
    assert "line 12" in result.stderr and "keeps the 11 rows" in result.stderr
    read = {
        "jsonl": lambda file: [json.loads(line)["y:0"] for line in file],
        "json": lambda file: [row["y:0"] for row in json.load(file)],
        "csv": lambda file: np.loadtxt(file, delimiter=",", skiprows=1).tolist(),
        "npz": lambda file: np.load(file)["y:0"].tolist(),
    }
    with open(f"out.{suffix}", "rb") as file:
        assert read[suffix](file) == [[-n, -1] for n in range(11)]


def test_bad_records_are_skipped_and_counted():
    damaged = bytearray(framed(example(OBJECTS[0])))
    damaged[20] ^= 1
    result = run(RECORDS + damaged + framed(b"\xff") + RECORDS, "--skip-bad", name="in", model="parsing")
    assert [json.loads(line) for line in result.stdout.splitlines()] == [
        {"record": n, **row} for n, row in zip([1, 2, 5, 6], SCORES * 2)
    ]
    assert f"record 3: corrupted record at {len(RECORDS)}" in result.stderr
    assert "record 4: node 'ParseExampleV2" in result.stderr
    assert "scored 4 records, skipped 2 bad" in result.stderr


def test_nothing_is_overwritten_for_nothing():
    Path("old.csv").write_text("old")
    run("nonsense", "-o old.csv", status=1)
    assert "holds the records" in run(table(), "-o in.csv", status=1).stderr
    assert (Path("old.csv").read_text(), Path("in.csv").read_text()) == ("old", table())


def test_a_spreadsheet_finds_no_formula():
    names = ["=1+1", "+x", "-x", "@x", "\t=x", " =x", "a\r=1", "-5", "plain"]
    lines = [json.dumps({"name": name, "unit_price": -1, "count": 1, "=id": "=2"}) for name in names]
    run("\n".join(lines), "--keep =id -o out.csv", name="in.jsonl")
    with open("out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "total", "label"]
    assert rows == [["'=2", "-1.0", "'" * (i < 6) + name] for i, name in enumerate(names)]


def test_bytes_that_are_not_text_survive():
    record = {"name": {"b64": "/wA="}, "unit_price": 1, "count": 1}
    assert scores(json.dumps(record), name="in.jsonl")[0]["label:0"] == record["name"]


def test_memory_does_not_grow_with_the_records():
    peaks = []
    for count in (10, 2_000, 10_000):
        content = b"".join([RECORDS, framed(example(OBJECTS[0] | {"name": "n" * 1000}))] * (count // 3))
        Path("big").write_bytes(content)
        tracemalloc.start()
        run(b"", f"big --batch-size 64 -o {os.devnull}", name="empty", model="parsing")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + len(content) / 10


@pytest.mark.parametrize("seed", range(3))
def test_numbers_in_any_locale_read_back(seed):
    rng = np.random.default_rng(seed)
    for number in np.round(rng.normal(size=200) * 10.0 ** rng.integers(-2, 9, 200), 2).tolist():
        for group, mark in (",.", ".,", " ,", "'.", "\xa0,"):
            text = f"{number:,.2f}".translate(str.maketrans(",.", group + mark))
            assert read_number(text, mark) == read_number(text) == number
    with pytest.raises(Ambiguous):
        read_number("1,234")
    for text in ("1,2,3", "1 2", "--1", "(1", "", ".", "1_0", "2024-01-02"):
        with pytest.raises(ValueError, match="not a number"):
            read_number(text)


@pytest.mark.parametrize(("shape", "axes"), [([None, 2, 5, 3], (0, 1, 2)), ([1, 3, 2, 5], (2, 0, 1))])
def test_an_image_is_an_input(shape, axes):
    pixels = np.arange(30, dtype=np.uint8).reshape(2, 5, 3)
    pytest.importorskip("PIL.Image").fromarray(pixels).save("a.png")
    g = Graph()
    g.op("Identity", g.placeholder("x", shape), name="y")
    save(g, "m.pb")
    result = CliRunner().invoke(main, shlex.split("run m.pb --target reference -i x=a.png -o -"))
    assert json.loads(result.stdout)["y:0"] == [pixels.transpose(axes).tolist()]
