import numpy as np
import pytest

import graphkiln as gk
from graphkiln import ops
from graphkiln._tracing.program import CompiledTrace

k = gk.keras
X = np.random.default_rng(0).normal(size=(22, 3)).astype(np.float32)
Y = X @ np.float32([[1], [-2], [0.5]])
QUIET = {"verbose": 0, "shuffle": False}


def linear(optimizer="sgd", loss="mse", **options):
    model = k.Sequential([k.Input((3,)), k.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(optimizer, loss, **options)
    return model


def descended(batches, rate=0.01):
    """The weights of `linear` after plain gradient descent."""
    w, b = np.zeros((3, 1)), np.zeros(1)
    for x, y in batches:
        slope = 2 * (x @ w + b - y) / len(x)
        w, b = w - rate * x.T @ slope, b - rate * slope.sum()
    return [w, b]


def assert_weights(model, wanted):
    for found, expected in zip(model.get_weights(), wanted, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


BATCHES = [(X[n : n + 8], Y[n : n + 8]) for n in range(0, 22, 8)]


@pytest.fixture
def compilations(monkeypatch):
    """The names of the steps that are compiled."""
    names, compile_ = [], CompiledTrace.__init__

    def noting(self, traced, *args):
        names.extend(name for name in ("train_step", "test_step") if name in traced.function.name)
        compile_(self, traced, *args)

    monkeypatch.setattr(CompiledTrace, "__init__", noting)
    return names


def test_one_compilation_serves_every_batch_and_learning_rate(compilations, capsys):
    model, stopping = linear(metrics=["mae"]), k.callbacks.LambdaCallback()
    stopping.on_epoch_end = lambda epoch, logs: setattr(model, "stop_training", epoch == 2)
    callbacks = [k.callbacks.LearningRateScheduler(lambda epoch: 0.05 * (epoch == 1)), stopping]
    history = model.fit(X, Y, 8, 9, callbacks=callbacks, validation_data=(X, Y), shuffle=False)
    assert_weights(model, descended(BATCHES, 0.05))
    assert history.epoch == [0, 1, 2]
    assert history.history["loss"][0] == pytest.approx(np.mean(Y**2))
    assert model.evaluate(X, Y, verbose=0) == pytest.approx([history.history[f"val_{n}"][2] for n in ("loss", "mae")])
    assert (model.metrics_names, compilations) == (["loss", "mae"], ["train_step", "test_step"])
    assert [line[:9] for line in capsys.readouterr().out.splitlines()] == ["Epoch 1/9", "Epoch 2/9", "Epoch 3/9"]


class Batches(k.utils.Sequence):
    epochs = 0

    def __len__(self):
        return len(BATCHES)

    def __getitem__(self, index):
        return BATCHES[index]

    def on_epoch_end(self):
        self.epochs += 1


def test_data_may_come_in_batches():
    model, sequence = linear(), Batches()
    model.fit(sequence, epochs=2, **QUIET)
    model.fit(sequence, epochs=2, steps_per_epoch=2, **QUIET)
    with pytest.warns(UserWarning, match="run out"):
        assert model.fit(iter(BATCHES), epochs=3, steps_per_epoch=2, **QUIET).epoch == [0, 1]
    assert_weights(model, descended([*BATCHES * 3, BATCHES[0], *BATCHES]))
    assert sequence.epochs == 3


def test_shuffling_keeps_samples_with_their_targets():
    model = linear(k.optimizers.SGD(0.2))
    model.fit(X, Y, 8, 30, verbose=0)
    np.testing.assert_allclose(model.predict(X), Y, atol=1e-3)


def test_frozen_layers_stay_and_follow_assignments(compilations):
    base, top = k.layers.Dense(2, kernel_initializer="ones"), k.layers.Dense(1, kernel_initializer="ones")
    model = k.Sequential([k.Input((3,)), base, top])
    model.compile("sgd", "mse")
    for is_trained in (False, True, False, True, False):
        base.trainable, before = is_trained, base.get_weights()[0]
        model.train_on_batch(X, Y)
        assert np.array_equal(base.get_weights()[0], before) != is_trained
    assert len(compilations) == 3  # the third reads the frozen weights, which have turned out to change
    base.set_weights([np.zeros((3, 2)), np.zeros(2)])
    bias = top.get_weights()[1]
    assert model.train_on_batch(X, Y) == pytest.approx(np.mean((Y - bias) ** 2))


def test_sequences_of_many_lengths_are_compiled_for_twice(compilations):
    model = k.Sequential([k.Input((None, 1)), k.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(loss="mae")
    losses = [model.test_on_batch(np.ones((2, n, 1)), np.ones((2, n, 1)), np.full((2, n), n)) for n in (2, 3, 4, 5)]
    assert (losses, len(compilations)) == ([2, 3, 4, 5], 2)


def test_a_metric_of_ones_own_works_outside_a_model():
    class Total(k.metrics.Metric):
        def __init__(self):
            super().__init__()
            self.total = self.add_weight(name="total", initializer="zeros")

        def update_state(self, truth, guess, **options):
            self.total.assign_add(ops.reduce_sum(guess) * options["scale"])

        def result(self):
            return self.total

    total = Total()
    assert [total(X, np.float32([1, 2]), scale=2.0).numpy() for _ in range(2)] == [6, 12]


class Twice(k.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.size = k.layers.Dense(1, kernel_initializer="zeros"), k.metrics.Mean("size")

    def call(self, x):
        self.add_loss(0.0 * ops.reduce_sum(x) + 5.0)
        self.size.update_state(ops.abs(x))
        return {"a": self.dense(x), "b": self.dense(x)}


def test_a_subclass_with_two_outputs_an_added_loss_and_a_metric():
    model = Twice()
    model.compile("sgd", "mse", {"a": 0.25, "b": 0.75}, ["mae"])
    square, size = np.mean(Y**2), np.abs(Y).mean()
    wanted = {"loss": square + 5, "a_mae": size, "b_mae": size, "a_loss": square, "b_loss": square}
    assert model.train_on_batch(X, {"a": Y, "b": Y}, return_dict=True) == pytest.approx(
        wanted | {"size": abs(X).mean()}
    )
    assert_weights(model, descended([(X, Y)]))


def test_steps_of_ones_own():
    class Own(k.Sequential):
        def train_step(self, data):
            loss = k.losses.MeanSquaredError()(data[1], self(data[0], training=True))
            self.optimizer.apply_gradients(zip(gk.gradients(loss, self.trainable_weights), self.trainable_weights))
            return {"mine": loss}

    class Halving(k.optimizers.Optimizer):
        def update_step(self, gradient, variable, learning_rate):
            variable.assign_sub(learning_rate * gradient / 2)

    model = Own([k.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(Halving(0.02))
    assert list(model.fit(X, Y, 8, **QUIET).history) == ["mine"]
    gk.function(model.train_step)((X, Y))
    assert_weights(model, descended([*BATCHES, (X, Y)]))


@pytest.mark.parametrize(("activation", "loss"), [("sigmoid", "bce"), ("softmax", "categorical_crossentropy")])
def test_a_saturated_output_keeps_its_loss(activation, loss):
    model = k.Sequential([k.Input((2,)), k.layers.Activation(activation)])
    model.compile(loss=loss)
    assert model.test_on_batch([[-50.0, 50.0]], [[1, 0]]) == pytest.approx({"sigmoid": 50, "softmax": 100}[activation])


def test_float16_skips_the_steps_that_overflow_and_resumes(tmp_path):
    model = k.Sequential([k.Input((3,)), k.layers.Dense(1, kernel_initializer="zeros", dtype="mixed_float16")])
    model.compile(k.optimizers.SGD(0.1, 0.5), "mse")
    model.fit(X, Y, 22, 40, **QUIET)
    assert 2.0 ** (15 - 40 + model.optimizer.iterations.numpy()) == model.optimizer.dynamic_scale.numpy() < 2**15
    np.testing.assert_allclose(model.predict(X), Y, atol=0.01)
    model.save(tmp_path / "m.keras")
    again = k.models.load_model(tmp_path / "m.keras")
    for found, wanted in zip(again.optimizer.variables, model.optimizer.variables, strict=True):
        np.testing.assert_array_equal(found.numpy(), wanted.numpy())


def test_training_resumes_from_the_best_checkpoint(tmp_path):
    model, path = linear("nadam", metrics=[k.metrics.RootMeanSquaredError()]), tmp_path / "new" / "{epoch}.keras"
    model.fit(X, Y, 8, 2, callbacks=[k.callbacks.ModelCheckpoint(path, "loss", save_best_only=True)], **QUIET)
    again = k.models.load_model(tmp_path / "new" / "2.keras")
    assert again.fit(X, Y, 8, **QUIET).history == {
        n: pytest.approx(v) for n, v in model.fit(X, Y, 8, **QUIET).history.items()
    }


def cubed(y_true, y_pred):
    return ops.abs(y_true - y_pred) ** 3


class Mine(k.optimizers.SGD):
    pass


@pytest.mark.parametrize("options", [{"loss": cubed}, {"metrics": [cubed]}, {"optimizer": Mine}])
def test_a_missing_object_stops_only_training(options, tmp_path):
    linear(**options).save(tmp_path / "m.keras")
    model = k.models.load_model(tmp_path / "m.keras")
    assert not model.predict(X).any()
    with pytest.raises(ValueError, match=r"'(cubed|Mine)'.*custom_objects"):
        model.fit(X, Y)
    with pytest.warns(UserWarning, match="the export has no"):
        model.export(tmp_path / "export")
    model.save(tmp_path / "m.keras")
    supplied = k.models.load_model(tmp_path / "m.keras", custom_objects={"cubed": cubed, "Mine": Mine})
    assert supplied.train_on_batch(X, Y) == linear(**options).train_on_batch(X, Y)


def test_settings_that_are_not_supported_stop_only_training():
    model = k.Sequential([k.Input((3,)), k.layers.Dense(1)])
    model._load_training({"optimizer": {"class_name": "Adam", "config": {"use_ema": True}}}, None)
    with pytest.raises(ValueError, match=r"must be compiled.*use_ema"):
        model.fit(X, Y)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: k.Sequential([k.layers.Dense(1)]).fit(X, Y), "must be compiled"),
        (lambda: k.Sequential([k.layers.Dense(1)]).export("unwritten"), "is not built"),
        (lambda: linear().fit(X, Y[:5]), r"same number of rows, got \[5, 22\]"),
        (lambda: linear().train_on_batch(X, Y[:1]), "same number of rows"),
        (lambda: linear().fit(X), "no target for the output"),
        (lambda: linear().fit(X[:0], Y[:0]), "no batches"),
        (lambda: linear().fit(X, Y, validation_split=0.99), "leaves none"),
        (lambda: linear().fit(iter(BATCHES), Y), "must be in those batches"),
        (lambda: linear(loss=None).fit(X, Y), "has no loss"),
        (lambda: linear(loss="msee"), "'msee'"),
        (lambda: linear(loss={"other": "mse"}).fit(X, Y), "entry 'other'"),
        (lambda: linear(loss="categorical_crossentropy").fit(X, X), "use sparse_categorical"),
        (lambda: linear(optimizer=0.1), "optimizer must be"),
        (lambda: k.optimizers.Adam(clipnorm=1, clipvalue=1), "only one of"),
        (lambda: setattr(k.optimizers.SGD(k.optimizers.schedules.CosineDecay(1, 9)), "lr", 1), "follows a schedule"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
