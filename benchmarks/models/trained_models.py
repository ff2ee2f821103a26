"""Write published models with real inputs, for accuracy.py: trained_models.py OUT_DIR --photos DIR --sentences FILE

Needs tensorflow-cpu, tf-keras, transformers==4.48.3 and pillow. resnet50 is written if there are photographs, and
distilbert and minilm if there are sentences. Each is a case for race.py with a batch of one, and has two more files:
`calibration.npz` and `held_out.npz` stack inputs that are drawn at random, and share none.
"""

from __future__ import annotations

import argparse
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from freezing import Layer, tf, write_case  # isort: skip - it sets TensorFlow's environment first
import transformers  # isort: skip

CALIBRATION = 32
TOKENS = 64
"""Sentences are cut or padded to this length."""

Arrays: TypeAlias = list[NDArray[Any]]


def photos_in(folder: Path) -> list[Path]:
    """Copies of one photograph count once, so that none is both calibrated on and held out."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    return list({hash(path.read_bytes()): path for path in paths}.values())


def sentences_in(file: Path) -> list[str]:
    return sorted({line.strip() for line in file.read_text("utf-8").splitlines()} - {""})


def pixels(repository: str, photos: list[Path]) -> Arrays:
    process = transformers.AutoImageProcessor.from_pretrained(repository, use_fast=False)
    return [np.stack([process(Image.open(path).convert("RGB"))["pixel_values"][0] for path in photos])]


def tokens(repository: str, sentences: list[str]) -> Arrays:
    tokenize = transformers.AutoTokenizer.from_pretrained(repository)
    encoded = tokenize(sentences, padding="max_length", truncation=True, max_length=TOKENS)
    return [np.int32(encoded[key]) for key in ("input_ids", "attention_mask")]


def image_classifier(repository: str) -> Layer:
    model = transformers.TFAutoModelForImageClassification.from_pretrained(repository, use_safetensors=True)
    return lambda image: model(pixel_values=image)[0]


def text_classifier(repository: str) -> Layer:
    model = transformers.TFAutoModelForSequenceClassification.from_pretrained(repository, use_safetensors=True)
    return lambda ids, mask: model(input_ids=ids, attention_mask=mask)[0]


def sentence_encoder(repository: str) -> Layer:
    model = transformers.TFAutoModel.from_pretrained(repository, use_safetensors=True)

    def forward(ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        states, counted = model(input_ids=ids, attention_mask=mask)[0], tf.cast(mask, tf.float32)[:, :, None]
        return tf.math.l2_normalize(tf.reduce_sum(states * counted, 1) / tf.reduce_sum(counted, 1), 1)

    return forward


class Trained(NamedTuple):
    repository: str
    load: Callable[[str], Layer]
    task: str


IMAGE_MODELS = {"resnet50": Trained("microsoft/resnet-50", image_classifier, "classification")}
TEXT_MODELS = {
    "distilbert": Trained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", text_classifier, "classification"
    ),
    "minilm": Trained("sentence-transformers/all-MiniLM-L6-v2", sentence_encoder, "embedding"),
}


def write(folder: Path, trained: Trained, arrays: Arrays) -> None:
    write_case(folder, trained.load(trained.repository), [x[-1:] for x in arrays], task=trained.task)
    for name, part in (("calibration", slice(CALIBRATION)), ("held_out", slice(CALIBRATION, None))):
        np.savez(folder / f"{name}.npz", **{f"in_{i}": x[part, None] for i, x in enumerate(arrays)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--photos", type=Path, help="a folder with JPEG or PNG files, at any depth")
    parser.add_argument("--sentences", type=Path, help="a UTF-8 file with an English sentence on each line")
    parser.add_argument("--held-out", type=int, default=1000, help="at most this many inputs; default %(default)s")
    options = parser.parse_args()
    if not (options.photos or options.sentences):
        parser.error("give --photos, --sentences or both")
    if options.held_out < 1:
        parser.error("--held-out must be at least 1")
    kinds = [(options.photos, photos_in, pixels, IMAGE_MODELS), (options.sentences, sentences_in, tokens, TEXT_MODELS)]
    for source, read, preprocess, models in (kind for kind in kinds if kind[0]):
        if len(items := read(source)) <= CALIBRATION:
            parser.error(f"{source} has {len(items)} distinct inputs, and calibration alone takes {CALIBRATION}")
        random.Random(0).shuffle(items)
        for name, trained in models.items():
            write(options.out / name, trained, preprocess(trained.repository, items[: CALIBRATION + options.held_out]))


if __name__ == "__main__":
    main()
