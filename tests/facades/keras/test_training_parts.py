# ruff: noqa: RUF024, RUF005 - the tables are never changed
"""Each optimizer, schedule, loss and metric against Keras's, with arguments from seeded draws."""

import json
import zlib

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.keras._core.configured import as_config
from support.keras_oracle import real_keras, saved

pytestmark = pytest.mark.oracle
FLAG, SMOOTHING = [False, True], [0.0, 0.2]
MOMENTS = {"beta_1": [0.9, 0.6], "beta_2": [0.999, 0.8], "epsilon": [1e-7, 0.1]}
OPTIMIZERS = {
    "SGD": {"momentum": [0.0, 0.8], "nesterov": FLAG},
    "RMSprop": {"rho": [0.9, 0.5], "momentum": [0.0, 0.7], "epsilon": [1e-3, 0.1], "centered": FLAG},
    "Adagrad": {"initial_accumulator_value": [0.1, 0.0], "epsilon": [1e-7, 0.1]},
    "Adadelta": {"rho": [0.95, 0.6], "epsilon": [1e-3, 0.1]},
    "Adam": MOMENTS | {"amsgrad": FLAG},
    "Adamax": MOMENTS,
    "Nadam": MOMENTS,
    "AdamW": MOMENTS | {"amsgrad": FLAG},
    "Lion": {"beta_1": [0.9, 0.6], "beta_2": [0.99, 0.8]},
}
DECAY = {"initial_learning_rate": [0.1, 1.0], "decay_steps": [7, 10]}
SCHEDULES = {
    "ExponentialDecay": DECAY | {"decay_rate": [0.5, 0.9], "staircase": FLAG},
    "InverseTimeDecay": DECAY | {"decay_rate": [0.5, 2.0], "staircase": FLAG},
    "PolynomialDecay": DECAY | {"end_learning_rate": [0.0, 0.01], "power": [0.5, 2.0], "cycle": FLAG},
    "CosineDecay": DECAY | {"alpha": [0.0, 0.1], "warmup_target": [None, 2.0], "warmup_steps": [3, 5]},
    "PiecewiseConstantDecay": {"boundaries": [[3, 10], [0, 7]], "values": [[1.0, 0.5, 0.1]] * 2},
    "CosineDecayRestarts": {
        "initial_learning_rate": [0.1, 1.0], "first_decay_steps": [6, 11], "t_mul": [1.0, 2.0], "m_mul": [1.0, 0.5],
        "alpha": [0.0, 0.1],
    },
}  # fmt: skip
CROSS = {"from_logits": FLAG, "label_smoothing": SMOOTHING}
SHARED = dict.fromkeys(
    ["MeanSquaredError", "MeanAbsoluteError", "MeanAbsolutePercentageError", "MeanSquaredLogarithmicError", "Poisson"]
    + ["KLDivergence", "Hinge", "SquaredHinge", "CategoricalHinge", "CosineSimilarity"],
    {},
) | {"BinaryCrossentropy": CROSS, "CategoricalCrossentropy": CROSS}
LOSSES = SHARED | {
    "Huber": {"delta": [0.3, 1.0]},
    "LogCosh": {},
    "Dice": {},
    "SparseCategoricalCrossentropy": CROSS | {"ignore_class": [None, 1]},
    "BinaryFocalCrossentropy": CROSS | {"apply_class_balancing": FLAG, "alpha": [0.25, 0.6], "gamma": [2.0, 0.5]},
    "CategoricalFocalCrossentropy": CROSS | {"alpha": [0.25, [0.1, 0.2, 0.3, 0.4]], "gamma": [2.0, 0.5]},
}
LEVELS = {"thresholds": [None, [0.1, 0.3]]}
METRICS = SHARED | {
    **dict.fromkeys(["Accuracy", "CategoricalAccuracy", "SparseCategoricalAccuracy"], {}),
    **dict.fromkeys(["LogCoshError", "RootMeanSquaredError"], {}),
    **dict.fromkeys(["TopKCategoricalAccuracy", "SparseTopKCategoricalAccuracy"], {"k": [2, 3]}),
    **dict.fromkeys(["TruePositives", "FalsePositives", "TrueNegatives", "FalseNegatives"], LEVELS),
    **dict.fromkeys(["Precision", "Recall"], LEVELS | {"top_k": [None, 2], "class_id": [None, 1]}),
    "BinaryAccuracy": {"threshold": [0.5, 0.2]},
    "SparseCategoricalCrossentropy": {"from_logits": FLAG},
    "AUC": {"curve": ["ROC", "PR"], "num_thresholds": [200, 9], "from_logits": FLAG},
    "AUC ": {"summation_method": ["minoring", "majoring"], "curve": ["ROC", "PR"], "thresholds": [None, [0.4, 0.2]]},
}


def drawn(name, choices):
    """Two sets of arguments, which between them have two values of each."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    orders = {argument: rng.permutation(len(values)) for argument, values in choices.items()}
    return rng, [{argument: choices[argument][order[n]] for argument, order in orders.items()} for n in range(2)]


def read_by_keras(thing):
    return real_keras(3).saving.deserialize_keras_object(json.loads(json.dumps(as_config(thing))))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(name):
    keras, (rng, draws) = real_keras(3), drawn(name, OPTIMIZERS[name] | {"weight_decay": [0.0, 0.3]})
    for arguments in draws:
        arguments |= {"learning_rate": 0.05, str(rng.choice(["clipnorm", "clipvalue", "global_clipnorm"])): 0.9}
        ours, theirs = (getattr(k.optimizers, name)(**arguments) for k in (gk.keras, keras))
        assert read_by_keras(ours).get_config() | {"name": ""} == theirs.get_config() | {"name": ""}
        first = [rng.normal(size=shape).astype(np.float32) for shape in [(3, 2), (2,)]]
        weights, originals = list(map(gk.Variable, first)), list(map(keras.Variable, first))
        for _ in range(6):
            gradients = [rng.normal(size=x.shape).astype(np.float32) for x in first]
            ours.apply_gradients(zip(gradients, weights))
            theirs.apply_gradients(zip(map(keras.ops.convert_to_tensor, gradients), originals))
        for found, wanted in zip(weights + ours.variables, originals + theirs.variables, strict=True):
            np.testing.assert_allclose(found.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-6)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("clipping", [None, "clipnorm", "clipvalue", "global_clipnorm"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_embedding_with_repeated_words(name, clipping):
    rng, found = np.random.default_rng(0), []
    x, y, table = rng.integers(5, size=(2, 3, 4)), rng.normal(size=(3, 4, 2)), rng.normal(size=(6, 2))
    for k in (gk.keras, real_keras(3)):
        words, embedding = [k.Input((4,), dtype="int32") for _ in x], k.layers.Embedding(6, 2)
        model = k.Model(words, k.layers.Subtract()(list(map(embedding, words))))
        model.set_weights([table])
        model.compile(
            getattr(k.optimizers, name)(0.1, **({clipping: 0.1} if clipping else {})), "mse", run_eagerly=True
        )
        for _ in range(3):
            model.train_on_batch(list(x), y)
        found.append([variable.numpy() for variable in model.weights + model.optimizer.variables])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("name", list(OPTIMIZERS)[:7])
def test_an_old_optimizer_goes_on_from_its_file(name, tmp_path):
    keras, (rng, draws) = (
        real_keras(2),
        drawn(name, OPTIMIZERS[name] | ({} if name == "Nadam" else {"decay": [0, 0.2]})),
    )
    x, y = rng.normal(size=(2, 5, 2)).astype(np.float32)
    for arguments in draws:
        theirs = keras.Sequential([keras.layers.Dense(2, input_shape=(2,))])
        theirs.compile(getattr(keras.optimizers.legacy, name)(0.05, **arguments), "mse", run_eagerly=True)
        theirs.train_on_batch(x, y)
        gk.keras.models.load_model(saved(theirs, "h5", tmp_path)).save(tmp_path / "ours.keras")
        ours = gk.keras.models.load_model(tmp_path / "ours.keras")
        found, wanted = ([model.train_on_batch(x, y) for _ in range(5)] for model in (ours, theirs))
        assert found == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(name):
    for arguments in drawn(name, SCHEDULES[name])[1]:
        ours, theirs = (getattr(k.optimizers.schedules, name)(**arguments) for k in (gk.keras, real_keras(3)))
        for step in (0, 1, 3, 4, 7, 10, 13, 40):
            np.testing.assert_allclose([ours(step), read_by_keras(ours)(step)], [theirs(step)] * 2, 1e-5, 1e-7)


def samples(name, rng, rank):
    """Targets, outputs that are probabilities, and weights."""
    labels = rng.integers(4, size=(6, 3)[: rank - 1])
    y_pred = rng.dirichlet(np.ones(4), labels.shape)
    y_true = labels if name.startswith("Sparse") else np.eye(4)[labels]
    return [
        x.astype(np.float32)
        for x in (y_true, y_pred.round() if name == "Accuracy" else y_pred, rng.random(labels.shape))
    ]


@pytest.mark.parametrize("name", LOSSES)
def test_loss(name):
    rng, draws = drawn(name, LOSSES[name] | {"reduction": ["sum_over_batch_size", "sum", "mean_with_sample_weight"]})
    for rank, arguments in enumerate(draws, 2):
        ours, theirs = (getattr(k.losses, name)(**arguments) for k in (gk.keras, real_keras(3)))
        data = samples(name, rng, rank)[:rank]
        np.testing.assert_allclose([ours(*data), read_by_keras(ours)(*data)], [theirs(*data)] * 2, rtol=1e-5)


@pytest.mark.parametrize("name", METRICS)
def test_metric(name):
    rng, draws = drawn(name, METRICS[name])
    for rank, arguments in enumerate(draws, 2):
        ours, theirs = (getattr(k.metrics, name.strip())(**arguments) for k in (gk.keras, real_keras(3)))
        reread = read_by_keras(ours)
        for _ in range(2):
            data = samples(name, rng, 5 - rank)[:rank]
            for metric in (ours, theirs, reread):
                metric.update_state(*data)
        np.testing.assert_allclose([ours.result(), reread.result()], [theirs.result()] * 2, rtol=1e-5)
