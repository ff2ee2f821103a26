"""The ops of TF-Text, against its recorded answers. Run as a program where it is installed, this records them."""

import ast
import lzma
import sys
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln._formats.schema import class_in, pool_with
from graphkiln.frontend.export.graph_def import export_graph_def
from graphkiln.ir.attributes import bytes_to_text
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.types import I32, I64, STRING
from support.graph_builder import Graph
from support.vector_models import compiled

ANSWERS = Path(__file__).with_name("tokenizer_answers.txt")
FAST_MODEL = ANSWERS.with_name("fast_wordpieces.xz")
TEXTS = [
    b"",
    "Unable, ab\xadle\xa0ﬁß".encode(),
    "\u212b\u0323 ①中😀\u1100\u1161".encode(),
    b"un\xe2\x82ab\x01 \xff\0a",
]
VOCABULARY = ["un", "Un", "##able", "##ab", "##le", "a", "##b", "中", "##ß"]


def flag(g, value):
    return g.const(value, bool)


def text(g, value):
    return g.const(value.encode(), object)


def words(g, x):
    return g.op("RegexSplitWithOffsets", x, text(g, r"(\s+|\pP|\p{Han})"), text(g, r"(\pP|\p{Han})"))


def points(g, x):
    return g.op("UnicodeDecode", x, input_encoding="UTF-8")[::-1]


def source_offsets(g, x, form):
    normal, maps = g.op("NormalizeUTF8WithOffsetsMap", x, normalization_form=form)
    limits = g.op("Cast", g.op("AddV2", g.op("StringLength", normal), g.const(2, np.int32)), DstT=I64)
    splits, offsets = g.op("RaggedRange", g.const(0, np.int64), limits, g.const(1, np.int64))
    return [normal, g.op("FindSourceOffsets", maps, offsets, splits)]


def wordpieces(g, x, **options):
    table = g.op("HashTableV2", key_dtype=STRING, value_dtype=I64, shared_name="vocabulary")
    keys = g.const([token.encode() for token in VOCABULARY], object)
    g.op("InitializeTableV2", table, keys, g.const(range(len(VOCABULARY)), np.int64), name="init")
    usual = {"suffix_indicator": "##", "max_bytes_per_word": 8, "use_unknown_token": True, "unknown_token": "[?]"}
    return g.op("WordpieceTokenizeWithOffsets", words(g, x)[0], table, **usual | options)


def sentencepiece(g):
    pieces = [{"piece": piece, "type": kind} for piece, kind in (("<unk>", 2), ("<s>", 3), ("</s>", 3))]
    pieces += [
        {"piece": piece, "score": -1 - n / 7} for n, piece in enumerate(["▁", "ab", "le", "▁un", "able", *"abelnu"])
    ]
    # The package's own messages import only with the newest protobuf.
    pool = pool_with({"Vocabulary": "pieces:*Piece=1", "Piece": "piece:string=1 score:float=2 type:int32=3"}, {})
    model = class_in(pool, "Vocabulary")(pieces=pieces).SerializeToString()
    return g.op("SentencepieceOp", model=bytes_to_text(model), shared_name="sp")


def sentencepieces(g, x, op_type="SentencepieceTokenizeOp", choices=0, flags=(True, True, False), **attrs):
    model, flags = sentencepiece(g), [flag(g, value) for value in flags]
    results = g.op(op_type, model, x, g.const(choices, np.int32), g.const(0.1), *flags, **attrs)
    return [*results, g.op("SentencepieceDetokenizeOp", model, *results[:2], *flags)]


def trimmed(g, x, op_type):
    (first, first_splits), (second, *_, second_splits) = points(g, x), words(g, x)
    return g.op(op_type, g.const(7, np.int32), [g.op("StringLength", second), first], [second_splits, first_splits])


def fast_wordpieces(g, x):
    model = g.const(np.frombuffer(lzma.decompress(FAST_MODEL.read_bytes()), np.uint8), np.uint8)
    results = g.op("FastWordpieceTokenizeWithOffsets", words(g, x)[0], model)
    return [
        *results,
        g.op("TFText>FastWordpieceDetokenize", g.op("Cast", results[1], DstT=I32), results[2], model, name="op"),
    ]


CASES = {
    "folded": lambda g, x: [g.op("CaseFoldUTF8", x), g.op("NormalizeUTF8", x, normalization_form="nfkd")],
    "composed": lambda g, x: source_offsets(g, x, "NFKC"),
    "decomposed": lambda g, x: source_offsets(g, x, "NFD"),
    "words": words,
    "inner group": lambda g, x: g.op("RegexSplitWithOffsets", x, text(g, "(a)b"), text(g, "a")),
    "spaces": lambda g, x: g.op(
        "TFText>WhitespaceTokenizeWithOffsetsV2", x, g.const(bytes(4) + b"\1" + bytes(15) + b"\1", object), name="op"
    ),
    "spaced points": lambda g, x: g.op("WhitespaceTokenizeWithOffsets", *points(g, x)),
    "scripts": lambda g, x: g.op("UnicodeScriptTokenizeWithOffsets", *points(g, x)),
    "scripts and spaces": lambda g, x: g.op("UnicodeScriptTokenizeWithOffsets", *points(g, x), keep_whitespace=True),
    "wordpieces": wordpieces,
    "unknown characters": lambda g, x: wordpieces(
        g, x, split_unknown_characters=True, max_chars_per_token=2, output_row_partition_type="row_splits"
    ),
    "fast wordpieces": fast_wordpieces,
    "unknown words": lambda g, x: wordpieces(g, x, use_unknown_token=False),
    "sentencepieces": sentencepieces,
    "reversed pieces": lambda g, x: sentencepieces(
        g, x, "SentencepieceTokenizeWithOffsetsOp", flags=(False, True, True), out_type=STRING, Tsplits=I32
    ),
    "two best": lambda g, x: sentencepieces(g, x, choices=2, return_nbest=True),
    "piece ids": lambda g, x: [
        g.op("SentencepieceVocabSizeOp", model := sentencepiece(g)),
        g.op("SentencepieceStringToIdOp", model, words(g, x)[0]),
        g.op("SentencepieceIdToStringOp", model, g.const([1, 6], np.int32)),
    ],
    "trimmed": lambda g, x: trimmed(g, x, "TFText>RoundRobinTrim"),
    "masks": lambda g, x: trimmed(g, x, "TFText>RoundRobinGenerateMasks"),
}


def graph_of(name):
    g = Graph()
    outputs = [result.name for result in CASES[name](g, g.placeholder("x", [None], object))]
    return g.proto, outputs, [node.name for node in g.proto.node if node.name == "init"]


def answer(model):
    return [result.tolist() for result in model.run({"x": np.array(TEXTS, object)})]


def recorded(name):
    return ast.literal_eval(ANSWERS.read_text())[name]


@pytest.mark.parametrize("name", CASES)
def test_the_answers_are_tf_texts(name):
    graph, outputs, init = graph_of(name)
    model = gk.compile(graph, ["x"], outputs, init=init, target="reference")
    assert answer(model) == recorded(name)
    model.run({"x": np.array([], object)})


@pytest.mark.parametrize("name", ["composed", "wordpieces", "sentencepieces", "trimmed"])
def test_a_tokenizer_is_stored_as_machine_code(name, tmp_path):
    graph, outputs, init = graph_of(name)
    gk.compile(graph, ["x"], outputs, init=init).save(tmp_path / "model.kiln")
    assert answer(gk.load(tmp_path / "model.kiln")) == recorded(name)


def test_the_name_of_an_op_of_tf_text_is_printed_parsed_and_exported():
    graph, outputs, _ = graph_of("spaces")
    exported = export_graph_def(parse_module(gk.import_graphdef(graph, pass_pipeline="", show_debug_info=True)))
    assert answer(gk.compile(exported, ["x"], outputs, target="reference")) == recorded("spaces")


def test_sampled_pieces_vary_and_spell_the_text():
    model = compiled(lambda g, x: sentencepieces(g, x, choices=-1), target="reference")
    ids, splits, spelled = model(["unable able"] * 200)
    assert len({tuple(row) for row in np.split(ids, splits[1:-1])}) > 1
    assert set(spelled) == {b"unable able"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.op("RegexSplitWithOffsets", x, text(g, "(z*)"), text(g, "")), "matches an empty string"),
        (lambda g, x: g.op("NormalizeUTF8", x, normalization_form="NFX"), "Unknown normalization form: NFX"),
        (lambda g, x: g.op("SentencepieceStringToIdOp", g.op("SentencepieceOp", model="no"), x), "SentencePiece: "),
        (lambda g, x: g.op("SentencepieceIdToStringOp", sentencepiece(g), g.const(99, np.int32)), "out of range"),
        (lambda g, x: g.op("DecodeProtoV2", x, message_type="a.B", field_names=(), output_types=()), "type a.B"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(gk.errors.InvalidArgumentError, match=message):
        compiled(build, target="reference")([b"a"])


def test_the_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    with pytest.raises(gk.errors.UnimplementedError, match=r"pip install 'graphkiln\[text\]'"):
        compiled(sentencepieces, target="reference")([b"a"])


def record(name):
    import tensorflow as tf
    import tensorflow_text  # noqa: F401 - it registers the ops

    graph, outputs, init = graph_of(name)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph.SerializeToString()), name="")
        session.run(init)
        return [result.tolist() for result in session.run(outputs, {"x:0": np.array(TEXTS, object)})]


if __name__ == "__main__":
    from tensorflow_text import FastWordpieceTokenizer

    tokenizer = FastWordpieceTokenizer([*VOCABULARY, "[UNK]"], no_pretokenization=True, support_detokenization=True)
    FAST_MODEL.write_bytes(lzma.compress(tokenizer._model.numpy()))
    ANSWERS.write_text("{\n" + "".join(f"{name!r}: {record(name)},\n" for name in CASES) + "}\n")
