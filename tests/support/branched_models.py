"""Stock Keras models with several inputs or outputs, compiled as their users would compile them.

Each function returns a model, with arrays of `ROWS` rows for its inputs and for its outputs by
name. Activations are smooth, so that rounding cannot flip a unit in a comparison.
"""

import numpy as np

ROWS = 156


def _normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=(ROWS, *shape)).astype(np.float32)


def _compile(keras, model, loss, **arguments):
    model.compile(keras.optimizers.SGD(0.05, momentum=0.9), loss, **arguments)
    return model


def wide_and_deep(keras):
    layers = keras.layers
    wide, deep = keras.Input((5,), name="wide"), keras.Input((6,), name="deep")
    hidden = layers.Dense(8, "tanh")(layers.Dense(8, "tanh")(deep))
    price = layers.Dense(1, name="price")(layers.concatenate([wide, hidden]))
    x = {"wide": _normal(0, 5), "deep": _normal(1, 6)}
    model = _compile(keras, keras.Model([wide, deep], price), "mse", metrics=["mae"])
    return model, x, {"price": x["wide"][:, :1] + x["deep"][:, :1] ** 2}


def text_with_numbers(keras):
    layers = keras.layers
    words, numbers = keras.Input((7,), dtype="int32", name="words"), keras.Input((3,))
    pooled = layers.GlobalAveragePooling1D()(layers.Embedding(20, 4)(words))
    hidden = layers.Dense(6, "tanh")(layers.Concatenate()([pooled, numbers]))
    urgent = layers.Dense(1, "sigmoid", name="urgent")(hidden)
    x = {"words": np.random.default_rng(2).integers(20, size=(ROWS, 7)), "numbers": _normal(3, 3)}
    model = keras.Model({"words": words, "numbers": numbers}, urgent)
    y = {"urgent": (x["words"][:, 0] + 5 * x["numbers"][:, 0] > 10).astype(np.int64)}
    return _compile(keras, model, "binary_crossentropy", metrics=["accuracy"]), x, y


def image_with_numbers(keras):
    layers = keras.layers
    photo, facts = keras.Input((6, 6, 3), name="photo"), keras.Input((2,), name="facts")
    features = layers.BatchNormalization()(layers.Conv2D(4, 3, activation="tanh")(photo))
    joined = layers.concatenate([layers.Flatten()(features), layers.Dense(3, "tanh")(facts)])
    kind = layers.Dense(3, "softmax", name="kind")(joined)
    x = {"photo": _normal(4, 6, 6, 3), "facts": _normal(5, 2)}
    one_hot = np.eye(3, dtype=np.float32)[x["photo"][:, 0, 0].argmax(axis=1)]
    model = keras.Model([photo, facts], kind)
    model = _compile(keras, model, "categorical_crossentropy", metrics=["accuracy"])
    return model, x, {"kind": one_hot}


def two_heads(keras):
    layers, features = keras.layers, keras.Input((6,), name="features")
    trunk = layers.Dense(8, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))(features)
    price = layers.Dense(1, name="price")(trunk)
    kind = layers.Dense(3, "softmax", name="kind")(layers.Dense(8, "tanh")(trunk))
    x = {"features": _normal(6, 6)}
    model = _compile(
        keras,
        keras.Model(features, [price, kind]),
        {"kind": "sparse_categorical_crossentropy", "price": keras.losses.Huber(0.5)},
        loss_weights={"kind": 1.0, "price": 0.3},
        metrics={"kind": "accuracy", "price": ["mae"]},
    )
    return (
        model,
        x,
        {"price": 2 * x["features"][:, :1], "kind": x["features"][:, :3].argmax(axis=1)},
    )


def siamese(keras):
    """It shares a Functional model, a Sequential one and a plain layer."""
    layers, ops, sample = keras.layers, keras.ops, keras.Input((5,))
    tower = keras.Model(sample, layers.Dense(6, "tanh")(layers.Dense(6, "tanh")(sample)))
    top, last = keras.Sequential([layers.Dense(6, "tanh")]), layers.Dense(4)
    left, right = keras.Input((5,), name="left"), keras.Input((5,), name="right")
    a, b = last(top(tower(left))), last(top(tower(right)))
    distance = ops.sqrt(ops.maximum(ops.sum(ops.square(a - b), axis=1, keepdims=True), 1e-7))
    joined = layers.concatenate([distance, ops.abs(a - b), layers.Dot(1, normalize=True)([a, b])])
    same = layers.Dense(1, "sigmoid", name="same")(joined)
    x = {"left": _normal(7, 5), "right": _normal(8, 5)}
    y = {"same": (x["left"][:, 0] * x["right"][:, 0] > 0).astype(np.int64)}
    model = keras.Model([left, right], same)
    return _compile(keras, model, "binary_crossentropy", metrics=["accuracy"]), x, y


BRANCHED = [wide_and_deep, text_with_numbers, image_with_numbers, two_heads, siamese]
