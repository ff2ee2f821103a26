"""Races exports of Hugging Face's `generate()` with TensorFlow under XLA: generation.py FOLDER [MODEL ...]

It needs the peers beside graphkiln, with transformers 4.48. Each model is downloaded, and exported into FOLDER once.
The exit status is 1 if the tokens differ, or if a call leaves compiled code. Sampled tokens do differ, since XLA has
random numbers of its own.
"""

from __future__ import annotations

import argparse
import functools
import os
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf

import graphkiln as gk

PROMPT_LENGTH, NEW_TOKENS = 16, 32
SEARCHES: dict[str, dict[str, Any]] = {
    "greedy": {},
    "beams": {"num_beams": 4},
    "sampling": {"do_sample": True, "top_k": 50, "top_p": 0.95, "temperature": 0.8, "seed": [7, 0]},
}
MODELS = {
    "distilgpt2": (
        "distilbert/distilgpt2",
        ["The old lighthouse keeper opened the door and", "In 1969, engineers found", "Soup is best when", "My cat"],
    ),
    "t5-small": (
        "google-t5/t5-small",
        [
            "translate English to German: The old keeper opened the door of the lighthouse.",
            "translate English to French: Soup is best when it is hot.",
            "summarize: Engineers found a crack in the bridge and closed it.",
            "translate English to Romanian: My cat sleeps.",
        ],
    ),
}


def export(folder: Path) -> None:
    import transformers

    source, prompts = MODELS[folder.name]
    translates = transformers.AutoConfig.from_pretrained(source).is_encoder_decoder
    kind = transformers.TFAutoModelForSeq2SeqLM if translates else transformers.TFAutoModelForCausalLM
    model = kind.from_pretrained(source)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, padding_side="right" if translates else "left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def signature(options: dict[str, Any]) -> Any:
        def generate(input_ids: Any, attention_mask: Any) -> Any:
            given = {"max_new_tokens": NEW_TOKENS, "pad_token_id": tokenizer.pad_token_id, **options}
            return {"tokens": model.generate(input_ids, attention_mask=attention_mask, **given)}

        batch = 1 if options else None  # only the library's greedy search takes any
        return tf.function(generate, [tf.TensorSpec([batch, PROMPT_LENGTH], tf.int32)] * 2, jit_compile=True)

    root = tf.Module()
    root.weights = list(model.weights)
    tf.saved_model.save(root, str(folder), {search: signature(options) for search, options in SEARCHES.items()})
    feeds = tokenizer(prompts, padding="max_length", truncation=True, max_length=PROMPT_LENGTH)
    np.savez(folder / "prompts.npz", **{name: np.int32(x) for name, x in feeds.items()})


def race(folder: Path, searches: list[str], rounds: int) -> bool:
    loaded, prompts, passed = tf.saved_model.load(str(folder)), dict(np.load(folder / "prompts.npz")), True
    for search in searches:
        start = time.perf_counter()
        model = gk.compile(folder, signature=search)
        seconds, host_calls = time.perf_counter() - start, set(re.findall(r'handler = "(\S+)"', model.ir("loop")))
        for batch in (1,) if model.inputs[0].shape[0] else (1, 4):
            feeds = {name: x[:batch] for name, x in prompts.items()}
            calls = [functools.partial(model.run, feeds), functools.partial(loaded.signatures[search], **feeds)]
            ours, theirs = calls[0]()[0], calls[1]()["tokens"].numpy()
            times: list[list[float]] = [[], []]
            for _ in range(rounds):
                for call, taken in zip(calls, times):
                    start = time.perf_counter()
                    call()
                    taken.append(1e3 * (time.perf_counter() - start))
            own, xla = map(statistics.median, times)
            same = np.array_equal(ours, theirs)
            passed &= (same or search == "sampling") and not host_calls
            print(
                f"{folder.name} {search}, batch {batch}: {own:.0f} ms, XLA {xla:.0f} ms, {xla / own:.2f}x; "
                f"{'the same' if same else 'other'} tokens; compiled in {seconds:.1f} s",
                *sorted(host_calls),
                flush=True,
            )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--searches", nargs="+", default=list(SEARCHES))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    folders = [options.folder / name for name in options.models]
    for folder in folders:
        if not (folder / "prompts.npz").exists():
            export(folder)
    passed = [race(folder, options.searches, options.rounds) for folder in folders]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
