"""Export published Hugging Face models as SavedModels with unknown dimensions: published_models.py OUT_DIR [NAME ...]

Needs tensorflow-cpu, tf-keras and transformers==4.48.3. Each model gets several cases, which share one SavedModel and
differ in the sizes of their inputs. `graphkiln verify CASE/saved_model --recorded CASE/data.npz` checks one.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from freezing import normal, tf  # isort: skip - it sets TensorFlow's environment first
import transformers  # isort: skip


def text(rng: np.random.Generator, batch: int, length: int) -> dict[str, Any]:
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    return {"input_ids": rng.integers(1000, 20000, (batch, length), np.int32), "attention_mask": np.int32(mask)}


def images(rng: np.random.Generator, batch: int, side: int) -> dict[str, Any]:
    return {"pixel_values": normal(rng, batch, 3, side, side)}


class Published(NamedTuple):
    repository: str
    architecture: str
    draw: Callable[..., dict[str, Any]]
    sizes: list[tuple[int, int]]


MODELS = {
    "distilbert": Published(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "TFAutoModelForSequenceClassification",
        text,
        [(1, 7), (3, 40)],
    ),
    "distilgpt2": Published("distilbert/distilgpt2", "TFAutoModel", text, [(1, 1), (2, 19)]),
    "resnet": Published("microsoft/resnet-50", "TFAutoModelForImageClassification", images, [(1, 224), (2, 97)]),
    "vit": Published("google/vit-base-patch16-224", "TFAutoModelForImageClassification", images, [(1, 224), (3, 224)]),
}


def export(out: Path, name: str, published: Published) -> None:
    model = getattr(transformers, published.architecture).from_pretrained(published.repository, use_safetensors=True)
    rng = np.random.default_rng(0)
    samples = [published.draw(rng, *size) for size in published.sizes]
    specs = {}
    for key, first in samples[0].items():  # an extent is unknown if the samples differ in it
        shape = [m if m == n else None for m, n in zip(first.shape, samples[1][key].shape)]
        specs[key] = tf.TensorSpec(shape, first.dtype, key)
    serve = tf.function(lambda inputs: {"output": model(inputs)[0]}, input_signature=[specs])
    saved = out / name / "saved_model"
    holder = tf.Module()
    holder.weights = list(model.variables)
    tf.saved_model.save(holder, saved, serve)
    for size, sample in zip(published.sizes, samples):
        folder, result = out / name / f"{name}_{size[0]}x{size[1]}", serve(sample)["output"].numpy()
        folder.mkdir(exist_ok=True)
        np.savez(folder / "data.npz", **{f"in_{i}": x for i, x in enumerate(sample.values())}, out_0=result)
        case = {"model": "../saved_model", "inputs": list(sample), "outputs": ["output"], "rtol": 1e-3}
        (folder / "case.json").write_text(json.dumps(case | {"atol": 1e-4 * float(np.abs(result).max())}, indent=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(MODELS))
    options = parser.parse_args()
    for chosen in options.names or MODELS:
        export(options.out, chosen, MODELS[chosen])
