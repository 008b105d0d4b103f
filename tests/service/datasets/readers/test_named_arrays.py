"""Arrays other than samples and targets, arrays in several files, and stored shards."""

import numpy as np
import pytest

from fitd.errors import InvalidInputError
from service.datasets.readers.arrays import streaming
from tests.service.datasets.packing import npy, npz, stored, zipped

X = np.arange(36, dtype=np.uint8).reshape(6, 2, 3)
Y = np.array([0, 1, 2, 0, 1, 2])
W = np.linspace(0.5, 1, 6)


@pytest.fixture
def read_npz(tmp_path):
    return lambda **arrays: stored(tmp_path, {"data.npz": npz(**arrays)})


def by_key(data, key, part="train"):
    return data.array(f"{part}_{data.profile.arrays[key].role}")


def test_other_arrays_are_kept_in_their_own_shape(read_npz):
    data = read_npz(
        images=X, y=np.eye(3)[Y], w=W, hot=np.eye(3)[Y], flag=Y > 0, kind=np.array([b"b", b"a"] * 3)
    )
    assert {key: tuple(dict(array).values()) for key, array in data.profile.arrays.items()} == {
        "images": ("x", [2, 3], "uint8", None),
        "y": ("y", [], "int64", ["0", "1", "2"]),
        "w": ("a0", [], "float32", None),
        "hot": ("a1", [3], "float32", ["0", "1", "2"]),
        "flag": ("a2", [], "uint8", ["0", "1"]),
        "kind": ("a3", [], "str", ["a", "b"]),
    }
    assert np.array_equal(by_key(data, "w"), W.astype("f4"))
    assert np.array_equal(by_key(data, "hot"), np.eye(3)[Y])
    assert (by_key(data, "kind").tolist(), data.warnings) == (["b", "a"] * 3, {})


def test_strings_that_do_not_repeat_are_not_classes(read_npz):
    data = read_npz(x=np.zeros(30), y=np.zeros(30), name=np.arange(30).astype(str))
    assert data.profile.arrays["name"].classes is None


@pytest.mark.parametrize("name", ["{key}_{part}", "{part}-{key}", "{part}/{key}", "{key}{Part}"])
def test_a_key_leaves_out_the_part_and_needs_no_x_or_y(tmp_path, name):
    arrays = {("wide", "train"): X, ("price_2", "train"): W, ("weight", "train"): W}
    arrays |= {("price_2", "test"): W[:2], ("wide", "test"): X[4:]}
    files = {
        name.format(key=key, part=part, Part=part.title()) + ".npy": npy(array)
        for (key, part), array in arrays.items()
    }
    data = stored(tmp_path, files)
    assert list(data.profile.arrays) == ["wide", "price_2", "weight"]
    assert (data.profile.parts, len(data.files)) == ({"train": 6, "test": 2}, 5)
    assert (data.profile.sample_shape, data.profile.classes) == (None, None)
    assert np.array_equal(by_key(data, "wide", "test"), X[4:])


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ({"w": W * np.nan}, "'w' has nan in row 0"),
        ({"w": X * np.nan}, "'w' has nan in row 0"),
        ({"w": W[:4]}, "'w' has 4"),
        ({"w": W + 1j}, "Give it real numbers"),
        ({"w": W, "w_test": X}, "Save every part in the same way"),
        ({"w_val": W}, "validation part, and there is none"),
        ({"x": X}, "Another array has the key 'x'"),
    ],
)
def test_an_unusable_array_is_skipped_with_the_reason(read_npz, extra, reason):
    data = read_npz(x_train=X, y_train=Y, x_test=X, y_test=Y, **extra)
    assert (list(data.profile.arrays), len(data.files)) == (["x", "y"], 4)
    assert reason in data.warnings["unused_arrays"].message


SHARDS = {"10": slice(4, 6), "2": slice(1, 4), "1": slice(0, 1)}


@pytest.mark.parametrize("name", ["s{n}.npz", "{key}_{n}.npy", "{key}/{n}.npy", "{n}/{key}.npy"])
def test_shards_are_joined_in_natural_order(tmp_path, name):
    files = {}
    for n, rows in SHARDS.items():
        arrays = {"x": X[rows].astype("u1" if n == "1" else "i2"), "y": Y[rows], "w": W[rows]}
        for key, array in arrays.items():
            files[name.format(n=n, key=key)] = npz(**arrays) if "npz" in name else npy(array)
    data = stored(tmp_path, {"all.zip": zipped(files)})
    assert (data.array("train_x").dtype, data.array("train_x").tolist()) == ("i2", X.tolist())
    assert np.array_equal(by_key(data, "w"), W.astype("f4"))
    assert set(data.warnings) == ({"joined_arrays"} if name.endswith("{n}.npy") else set())


def test_numbered_inputs_are_not_joined(tmp_path, read_npz):
    in_npz = read_npz(in_1=X, in_2=X, out_1=Y, out_2=Y)
    assert list(in_npz.profile.arrays) == ["in_1", "in_2", "out_1", "out_2"]
    loose = stored(tmp_path, {"x1.npy": npy(X), "x2.npy": npy(X), "y.npy": npy(Y)})
    assert list(loose.profile.arrays) == ["y", "x1", "x2"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"x": X, "y": Y}, "'b' has the arrays 'x', 'y', but 'a' has 'w', 'x', 'y'"),
        ({"x": X[:, 0], "y": Y, "w": W}, r"'b/x' holds uint8 in shape \(6, 3\)"),
        ({"x": X / 2, "y": Y, "w": W}, "'b/x' holds float64"),
        ({"x": X, "y": Y, "w": X}, "'b/w' holds uint8"),
        ({"x": X, "y": Y[:5], "w": W}, "'b/x' has 6 rows but 'b/y' has 5"),
    ],
)
def test_shards_that_differ_are_refused(tmp_path, second, message):
    with pytest.raises(InvalidInputError, match=message):
        stored(tmp_path, {"a.npz": npz(x=X, y=Y, w=W), "b.npz": npz(**second)})


def test_large_arrays_are_stored_in_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "BLOCK_BYTES", 18)
    files = {"a.npz": npz(x=X, y=Y, w=W, x_test=X[:2], y_test=Y[:2])}  # 136 bytes when stored
    assert stored(tmp_path, files, shard_bytes=68).profile.shards == []
    data = stored(tmp_path, files, shard_bytes=36)
    assert (data.profile.shards, len(data.files)) == ([2, 2, 2, 2], 11)
    for role, array in {"x": X, "y": Y, "a0": W.astype("f4")}.items():
        shards = [data.array(f"train_{role}.0000{index}") for index in range(3)]
        assert np.array_equal(np.concatenate(shards), array)
    assert np.array_equal(data.array("test_x.00003"), X[:2])


def test_arrays_to_predict_on_are_chosen_by_key(tmp_path):
    def read(content, *keys):
        return stored(tmp_path, {"upload": content}, model={"keys": keys}, shard_bytes=1)

    content = npz(x_train=W, deep_train=X, x_test=W[:2], Deep_test=X[4:], y_test=Y[:2])
    data = read(content, "deep", "x")
    assert (data.files, data.profile.parts) == (["train_a0.npy", "train_x.npy"], {"train": 2})
    assert (by_key(data, "deep").tolist(), by_key(data, "x").shape) == (X[4:].tolist(), (2, 1))
    assert read(npz(deep=X, deep_test=X[:1]), "deep").profile.parts == {"train": 6}
    assert np.array_equal(by_key(read(npy(X), "deep"), "deep"), X)
    with pytest.raises(InvalidInputError, match="needs the arrays 'wide', and the file has only"):
        read(content, "deep", "wide")
    with pytest.raises(InvalidInputError, match="'a' has 6 rows but 'b' has 2"):
        read(npz(a=X, b=X[:2]), "a", "b")
