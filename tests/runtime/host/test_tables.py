"""Lookup tables, assets, and sparse and ragged signatures, without TensorFlow."""

import pickle

import numpy as np
import pytest

import graphkiln as gk
from graphkiln._formats.schema import message_class
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.types import I64, STRING
from support.engines import together
from support.graph_builder import Graph
from support.vector_models import compiled

ALL_TARGETS = ["cpu", "reference", "ptx-sim"]


def lookup(g, x, keys=(b"cat", b"\0"), values=(4, 5)):
    table = g.op("HashTableV2", name="table", key_dtype=x.dtype, value_dtype=I64)
    g.op("LookupTableImportV2", table, g.const(keys, x.dtype.numpy), g.const(values, np.int64), name="fill")
    return g.op("LookupTableFindV2", table, x, g.const(-1, np.int64), name="find")


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_text_to_embeddings_in_a_loop(target):
    """Each trip splits one line, looks its words up, and adds their mean embedding to a total."""

    def body(g, i, total, lines, table):
        line = g.op("GatherV2", lines, g.op("Pack", [i]), g.const(0, np.int32))
        indices, words, shape = g.op("StringSplitV2", line, g.const(b"", object))
        ids = g.op("LookupTableFindV2", table, words, g.const(0, np.int64))
        indices, ids, *_ = g.op("SparseFillEmptyRows", indices, ids, shape, g.const(3, np.int64))
        rows = g.op("GatherV2", indices, g.const(0, np.int32), g.const(1, np.int32))
        distinct, numbers = g.op("Unique", ids)
        weights = g.op("GatherV2", g.const([[1], [10], [100], [1000]]), distinct, g.const(0, np.int32))
        mean = g.op("SparseSegmentMean", weights, numbers, rows)
        return [g.op("AddV2", i, g.const(1, np.int32)), g.op("AddV2", total, mean), lines, table]

    def build(g, x):
        table = g.op("HashTableV2", key_dtype=STRING, value_dtype=I64)
        g.op("LookupTableImportV2", table, g.const([b"a", b"\xff"], object), g.const([1, 2], np.int64), name="fill")
        carried = [g.const(0, np.int32), g.const([[0]]), x, table]
        dtypes = [value.dtype for value in carried]
        test = g.function("test", dtypes, lambda g, i, total, lines, table: g.op("Less", i, g.op("Size", lines)))
        return g.op("While", carried, cond=test, body=g.function("step", dtypes, body))[1]

    model = compiled(build, init=["fill"], target=target)
    assert model([b"a \xff", b"", b"dog"]).tolist() == [[55 + 1000 + 1]]
    assert model.ir("prim").count("prim.while") == 1  # Unique, which would be another, is gone


def test_a_table_that_is_only_read_is_frozen_and_integer_keys_need_no_host():
    words = compiled(lookup, init=["fill"])
    assert pickle.loads(pickle.dumps(words))([b"\0", b"", b"cat"]).tolist() == [5, -1, 4]
    numbers = compiled(lambda g, x: lookup(g, x, keys=[70, -3]), np.int64, init=["fill"])
    assert numbers([-3, 0, 70, 71]).tolist() == [5, -1, 4, -1]
    assert "prim.host" not in numbers.ir("prim")


def test_the_ir_of_host_calls_prints_and_parses():
    text = compiled(
        lambda g, x: [
            *g.op("StringSplit", g.op("StringJoin", [x, x], separator="\udcff\0"), g.const(b"", object)),
            lookup(g, x),
        ],
        init=["fill"],
    ).ir("prim")
    assert print_module(parse_module(text)) == text


def test_tables_that_cannot_be_used_say_why():
    with pytest.raises(gk.errors.FailedPreconditionError, match=r"'find'.*not initialized.*init="):
        compiled(lookup)([b"cat"])
    with pytest.raises(gk.errors.FailedPreconditionError, match=r"'fill'.*Key b'a' has 4 and trying to add value 5"):
        compiled(lambda g, x: lookup(g, x, keys=[b"a", b"a"]), init=["fill"])


def test_threads_share_a_mutable_table():
    g = Graph()
    table, x = g.op("MutableHashTableV2", key_dtype=I64, value_dtype=I64), g.placeholder("x", [None], np.int64)
    insert, size = g.op("LookupTableInsertV2", table, x, x), g.op("LookupTableSizeV2", table)
    with gk.Session(g.proto) as session:
        together(*(lambda i=i: session.run(insert, {"x": np.arange(i, 4000, 4)}) for i in range(4)))
        assert session.run(size) == 4000


def saved_with_vocabulary(folder, name="words.txt"):
    g, model = Graph(), message_class("SavedModel")()
    table, path = g.op("HashTableV2", key_dtype=STRING, value_dtype=I64), g.const(b"/elsewhere", object, name="path")
    fill = g.op("InitializeTableFromTextFileV2", table, path, key_index=-2, value_index=-1)
    parts = [
        g.placeholder(name, shape, dtype)
        for name, shape, dtype in (("i", [None, 2], np.int64), ("v", [None], object), ("s", [2], np.int64))
    ]
    ids = g.op("LookupTableFindV2", table, parts[1], g.const(-1, np.int64))
    splits = g.op("Pack", [g.const(0, np.int64), g.op("Size", ids, out_type=I64)])
    meta = model.meta_graphs.add(graph_def=g.proto)
    meta.collection_def["legacy_init_op"].node_list.value.append(fill)
    meta.asset_file_def.add(filename=name).tensor_info.name = path.name
    signature = meta.signature_def["serving_default"]
    for info, values in ((signature.inputs["words"], parts[1]), (signature.outputs["ids"], ids)):
        coo = info.coo_sparse
        coo.indices_tensor_name, coo.values_tensor_name, coo.dense_shape_tensor_name = "i:0", values.name, "s:0"
    ragged = signature.outputs["row"].composite_tensor
    ragged.type_spec.type_spec_class = 3
    for part in (ids, splits):
        ragged.components.add(name=part.name)
    (folder / "assets").mkdir(parents=True)
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder / "assets" / "words.txt"


WORDS = gk.SparseTensor([[0, 1], [1, 0]], ["the", "cat"], [2, 2])


def test_sparse_and_ragged_signatures(tmp_path):
    saved_with_vocabulary(tmp_path).write_bytes(b"cat\r\nthe")
    model = gk.compile(tmp_path)
    assert [spec.name for spec in model.outputs][2:] == ["ids.dense_shape", "row.flat_values", "row.row_splits_0"]
    for ids, row in (model(WORDS), model(words=WORDS)):
        assert (ids.to_dense(-5).tolist(), row.to_list()) == ([[-5, 1], [0, -5]], [[1, 0]])
    assert model.run({"words": WORDS})[1].tolist() == [1, 0]
    assert gk.compile(tmp_path, ["words"], ["row"])(WORDS).to_list() == [[1, 0]]
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"has the parts flat_values.*takes words\.indices"):
        model(words=gk.RaggedTensor.from_rows([["cat"]]))


@pytest.mark.parametrize(("name", "place"), [("words.txt",) * 2, ("en/words.txt",) * 2, ("../words.txt", "words.txt")])
def test_a_model_with_assets_is_cached_until_one_changes(tmp_path, monkeypatch, name, place):
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GRAPHKILN_CACHE_MIB")
    vocabulary = saved_with_vocabulary(tmp_path / "model", name).parent / place
    vocabulary.parent.mkdir(exist_ok=True)
    for content, is_compiled, ids in (
        (b"cat\nthe\n", True, [1, 0]),
        (None, False, [1, 0]),
        (b"the\ncat\n", True, [0, 1]),
    ):
        stages = []
        if content:
            vocabulary.write_bytes(content)
        assert gk.compile(tmp_path / "model", progress=stages.append)(WORDS)[0].values.tolist() == ids
        assert bool(stages) == is_compiled


def test_a_bad_vocabulary_is_named_with_its_line(tmp_path):
    vocabulary = saved_with_vocabulary(tmp_path / "model")
    with pytest.raises(gk.errors.NotFoundError, match=r"words\.txt"):
        gk.compile(tmp_path / "model")
    vocabulary.write_bytes(b"cat\n\nthe\n")
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"words\.txt: line 2 is empty"):
        gk.compile(tmp_path / "model")


def test_an_asset_that_links_out_of_the_folder_needs_permission_every_time(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GRAPHKILN_CACHE_MIB")
    vocabulary = saved_with_vocabulary(tmp_path / "model")
    (tmp_path / "outside.txt").write_bytes(b"cat\n")
    vocabulary.symlink_to(tmp_path / "outside.txt")
    assert gk.compile(tmp_path / "model", allow_read=tmp_path)(WORDS)[0].values.tolist() == [-1, 0]
    with pytest.raises(gk.errors.PermissionDeniedError):
        gk.compile(tmp_path / "model")


def test_values_that_are_not_sparse_or_ragged_tensors():
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"got indices \[1, 2\], values \[2\]"):
        gk.SparseTensor([[0, 0]], [1, 2], [2, 2])
    with pytest.raises(gk.errors.InvalidArgumentError, match="rise from 0 to 2"):
        gk.RaggedTensor([1, 2], [0, 3])


@pytest.mark.parametrize("kind", ["AnonymousHashTable", "AnonymousMutableHashTable"])
def test_an_anonymous_table_keeps_what_init_put_in_it(kind):
    g = Graph()
    table = g.op(kind, key_dtype=STRING, value_dtype=I64)
    g.op("LookupTableImportV2", table, g.const([b"cat"], object), g.const([4], np.int64), name="fill")
    g.op("LookupTableFindV2", table, g.placeholder("x", [None], object), g.const(-1, np.int64), name="y")
    model = gk.compile(g.proto, outputs=["y"], init=["fill"], target="reference")
    assert model(["cat", "dog"]).tolist() == [4, -1]
