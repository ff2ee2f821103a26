"""Races models whose inputs are strings against TensorFlow, at several batch sizes.

    python benchmarks/host_models.py CASE_FOLDER ... [--batches 1,256] [--repeat-text 20]
    python benchmarks/host_models.py --strings [--vocabulary vocab.txt] [--sentencepiece spiece.model]

A case folder has a SavedModel, `case.json` and `data.npz`; its recorded inputs are cycled to fill a batch.
`--strings` races single ops on made-up reviews instead; the two files add tokenisers, and need `tensorflow_text`.
Run it where TensorFlow is installed. The engines take turns, and each one's median is reported.
"""

import argparse
import functools
import json
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import graphkiln as gk

_TURNS = 7
_SECONDS_A_TURN = 0.15
_WORDS = """The the the a of and it was I movie film plot acting really unbelievably good, bad. great! slow...
    isn't it's (almost) 10/10 1984 Hollywood me@example.com well-made director's so but"""
_REPLACED = {
    "punctuation": (r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']', ""),
    "runs": (r"\s+", " "),
    "categories": (r"\p{Cc}|\p{Cf}", " "),
    "literal": ("<br />", " "),
    "tags": ("<[^>]*>", " "),
    "alternatives": (r"\b(the|a|of|and)\b", ""),
    "one group": ("([?.!,])", r" \1 "),
    "two groups": (r"(\w+)'(\w+)", r"\1 \2"),
}


def _tensorflow(folder: Path, case: dict[str, Any]) -> Callable[[Any], list[Any]]:
    """A session's prepared callable with Grappler on, which is the quickest way to call it from Python."""
    import tensorflow as tf

    session = tf.compat.v1.Session(graph=tf.Graph())
    meta = tf.compat.v1.saved_model.loader.load(session, case["tags"], str(folder / case["model"]))
    signature = meta.signature_def[case["signature"]]
    fetches = [signature.outputs[key].name for key in case["outputs"]]
    run: Callable[[Any], list[Any]] = session.make_callable(fetches, [signature.inputs[case["inputs"][0]].name])
    return run


def _milliseconds(engines: list[Callable[[Any], Any]], batch: Any) -> list[float]:
    samples: list[list[float]] = [[] for _ in engines]
    for _ in range(_TURNS):
        for engine, own in zip(engines, samples):
            end = time.perf_counter() + _SECONDS_A_TURN
            while (start := time.perf_counter()) < end:
                engine(batch)
                own.append(time.perf_counter() - start)
    return [1e3 * statistics.median(own) for own in samples]


def _race(folder: Path, batches: list[int], repeat_text: int) -> None:
    case, recorded = json.loads((folder / "case.json").read_text()), np.load(folder / "data.npz")["in_0"].tolist()
    if not any(op.startswith("ParseExample") for op in case["ops"]):
        recorded = [text * repeat_text for text in recorded]
    model = gk.compile(folder / case["model"], **{key: case[key] for key in ("inputs", "outputs", "signature", "tags")})
    engines = [lambda batch: model.run({case["inputs"][0]: batch}), _tensorflow(folder, case)]
    _report(folder.name, engines, recorded, batches, rtol=case["rtol"], atol=case["atol"])


def _string_ops(vocabulary: Path | None, sentencepiece: Path | None) -> dict[str, Callable[[Any], Any]]:
    import tensorflow as tf

    ops: dict[str, Callable[[Any], Any]] = {
        f"replace {name}": functools.partial(tf.strings.regex_replace, pattern=old, rewrite=new)
        for name, (old, new) in _REPLACED.items()
    }
    ops["full match"] = lambda x: tf.strings.regex_full_match(x, r".*\w+@\w+\.com.*")
    ops |= {"lower": tf.strings.lower, "strip": tf.strings.strip, "split": tf.strings.split}
    if vocabulary or sentencepiece:
        import tensorflow_text as text

        ops |= {"regex split": lambda x: text.regex_split(x, r"\s+|[,.!]", "[,.!]"), "fold case": text.case_fold_utf8}
        ops["whitespace"] = lambda x: text.WhitespaceTokenizer().tokenize(x)
        ops["scripts"] = lambda x: text.UnicodeScriptTokenizer().tokenize(x)
    if vocabulary:
        ops["BERT"] = lambda x: text.BertTokenizer(str(vocabulary), lower_case=True).tokenize(x)
    if sentencepiece:
        ops["SentencePiece"] = lambda x: text.SentencepieceTokenizer(sentencepiece.read_bytes()).tokenize(x)
    return ops


def _race_op(name: str, op: Callable[[Any], Any], batches: list[int], folders: list[Path]) -> None:
    """Strings go in and come out as Python's objects, for both. A quarter of the reviews are not all ASCII."""
    import tensorflow as tf

    draw, words = random.Random(0), [*_WORDS.split(), "<br />"]
    reviews = [(" ".join(draw.choices(words, k=40)) + " Café" * (n % 4 == 3)).encode() for n in range(256)]
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.string, [None], "x")
        results, ready = tf.nest.flatten(op(x), expand_composites=True), tf.compat.v1.tables_initializer()
    (session := tf.compat.v1.Session(graph=graph)).run(ready)
    model = gk.compile(graph, inputs=["x"], outputs=[y.name for y in results], init=[ready.name], allow_read=folders)
    _report(name, [lambda batch: model.run({"x": batch}), session.make_callable(results, [x])], reviews, batches)


def _report(name: str, engines: list[Callable[[Any], Any]], inputs: list[Any], batches: list[int], **near: Any) -> None:
    for size in batches:
        batch = np.resize(np.array(inputs, object), size)
        for ours, theirs in zip(*(engine(batch) for engine in engines), strict=True):
            if theirs.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, **near)
            else:
                np.testing.assert_array_equal(ours, theirs)
        own, peer = _milliseconds(engines, batch)
        print(f"{name:24} batch {size:4}: {own:8.3f} ms, TensorFlow {peer:8.3f} ms, {peer / own:5.2f}x as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--batches", default="1,256")
    parser.add_argument("--repeat-text", type=int, default=1, help="makes each input that is plain text longer")
    parser.add_argument("--strings", action="store_true")
    parser.add_argument("--vocabulary", type=lambda name: Path(name).resolve(), help="of WordPieces, one a line")
    parser.add_argument("--sentencepiece", type=Path)
    options = parser.parse_args()
    batches = [int(size) for size in options.batches.split(",")]
    for folder in options.cases:
        _race(folder, batches, options.repeat_text)
    for name, op in _string_ops(options.vocabulary, options.sentencepiece).items() if options.strings else ():
        _race_op(name, op, batches, [options.vocabulary.parent] if options.vocabulary else [])


if __name__ == "__main__":
    main()
