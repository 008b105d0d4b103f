"""Reading NumPy and IDX arrays."""

import gzip
import tracemalloc

import numpy as np
import pytest

from fitd.errors import InvalidInputError
from service.datasets.profile import ReadOptions, Upload
from service.datasets.readers import read
from service.datasets.readers.arrays import streaming
from service.limits import MIB, Limits
from tests.service.datasets.packing import idx, npy, npz, real_file, stored, tarred

X = np.arange(36, dtype=np.uint8).reshape(6, 2, 3)
Y = np.array([0, 1, 2, 0, 1, 2], np.uint8)


@pytest.fixture(autouse=True)
def tiny_blocks(monkeypatch):
    """Make blocks so small that even these arrays span several."""
    monkeypatch.setattr(streaming, "BLOCK_BYTES", 100)


@pytest.fixture
def read_npz(tmp_path):
    return lambda **arrays: stored(tmp_path, {"data.bin": npz(**arrays)})


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_val y_val x_test y_test",
        "X_train Y_train X_valid Y_valid X_test Y_test",
        "trainX trainY validationX validationY testX testY",
        "train_images train_labels val_images val_labels test_images test_labels",
        "x y x_dev y_dev x_test y_test",
    ],
)
def test_keys_give_parts(read_npz, keys):
    data = read_npz(**dict(zip(keys.split(), [X, Y, X[:2], Y[:2], X[3:], Y[3:]], strict=True)))
    assert list(data.profile.parts.items()) == [("train", 6), ("validation", 2), ("test", 3)]
    assert (data.profile.sample_shape, data.profile.classes) == ([2, 3], ["0", "1", "2"])
    assert np.array_equal(data.array("test_x"), X[3:])
    assert np.array_equal(data.array("validation_y"), Y[:2])
    assert (len(data.files), data.warnings) == (6, {})


def test_a_test_part_alone_is_the_dataset(read_npz):
    assert read_npz(x_test=X, y_test=Y).profile.parts == {"train": 6}


def test_file_names_give_parts(tmp_path):
    files = {"test.npz": npz(x=X[:2], y=Y[:2]), "x_train.npy": npy(X), "y_train.npy": npy(Y)}
    assert stored(tmp_path, files).profile.parts == {"train": 6, "test": 2}


def test_unused_keys_get_a_warning_and_are_never_unpickled(read_npz):
    data = read_npz(x=X, y=Y, labels=np.array(["a", "b", "c"]), notes=np.array([{}], object))
    assert "'labels', 'notes'" in data.warnings["unused_arrays"].message
    assert np.array_equal(data.array("train_y"), Y)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("given", "expected"),
    [("?", "u1"), ("u1", "u1"), (">i2", "i2"), ("i8", "i8"), ("f2", "f2"), (">f8", "f4")],
)
def test_samples_are_stored_native_and_in_c_order(read_npz, order, given, expected):
    x = np.random.default_rng(0).integers(0, 9, (23, 2, 3, 2)).astype(given, order=order)
    result = read_npz(x=x, y=np.arange(23) % 2).array("train_x")
    assert (result.dtype, result.flags.c_contiguous) == (np.dtype(expected), True)
    assert np.array_equal(result, x)


def test_a_vector_of_samples_is_one_column(read_npz):
    data = read_npz(x=np.arange(6.0), y=Y)
    assert (data.profile.sample_shape, data.array("train_x").shape) == ([1], (6, 1))


@pytest.mark.parametrize("order", "CF")
def test_memory_does_not_grow_with_the_array(tmp_path, monkeypatch, order):
    monkeypatch.setattr(streaming, "BLOCK_BYTES", MIB)
    x = np.arange(4_000_000.0).reshape(4_000, 1_000).copy(order)
    np.savez(tmp_path / "big.npz", x=x, y=np.arange(4_000) % 2)
    (into := tmp_path / "into").mkdir()
    tracemalloc.start()
    try:
        read([Upload("big.npz", tmp_path / "big.npz")], into, ReadOptions(), Limits())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert np.array_equal(np.load(into / "train_x.npy"), x)


@pytest.mark.parametrize(
    ("y", "classes", "expected"),
    [
        (["c10", "c2", "Émile"], ["c2", "c10", "Émile"], ["c10", "c2", "Émile"]),
        ([b"b", "é".encode(), b"a"], ["a", "b", "é"], ["b", "é", "a"]),
        (["10", "-1", "9"], ["-1", "9", "10"], ["10", "-1", "9"]),
        ([True, False], ["0", "1"], ["1", "0"]),
        ([[1.0], [0.0]], ["0", "1"], ["1", "0"]),
        ([10, -1, 10, -1], ["-1", "10"], ["10", "-1", "10", "-1"]),
        ([[0, 0, 1], [1, 0, 0]], ["0", "1", "2"], ["2", "0"]),
    ],
)
def test_labels_are_stored_as_they_are_spelled_in_classes(read_npz, y, classes, expected):
    data = read_npz(x=X[: len(y)], y=np.array(y))
    assert data.profile.classes == classes
    assert [str(label) for label in data.array("train_y")] == expected


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        pytest.param(np.arange(2_000) % 1_000, 1_000, id="a thousand classes"),
        pytest.param(np.arange(300) % 100 + 1, 100, id="numbered from one"),
        pytest.param(np.arange(300) % 100 * 500 + 100_000, 0, id="prices"),
        pytest.param(np.array([120_000, 95_000, 310_000]), 0, id="a few prices"),
        pytest.param(np.arange(700) % 70 + 18, 0, id="ages"),
        pytest.param(np.arange(100), 0, id="a count"),
        pytest.param(np.arange(100) % 2 + 0.5, 0, id="fractions"),
        pytest.param(np.array([[1, 1, 0], [0, 1, 0]]), 0, id="several labels a row"),
    ],
)
def test_which_numbers_look_like_labels(read_npz, y, classes):
    data = read_npz(x=np.zeros(len(y)), y=y)
    assert len(data.profile.classes or ()) == classes
    assert np.array_equal(data.array("train_y"), y)


def test_classes_span_all_parts(read_npz):
    data = read_npz(x=X, y=Y, x_test=X[:2], y_test=[10, 10])
    assert data.profile.classes == ["0", "1", "2", "10"]


def test_parts_with_different_dtypes_get_a_warning(read_npz):
    data = read_npz(x_train=X / 255, y_train=Y, x_test=X, y_test=Y)
    assert "'x_test' is uint8" in data.warnings["mixed_dtypes"].message


def zeros_with(value):
    x = np.zeros((6, 2, 3))
    x[4:, 1, 1] = value
    return x


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([[1], [1, 2]], object), "y": Y[:2]}, "'x' .* never loads pickles"),
        ({"x": X, "y": Y[:5]}, "'x' has 6 rows but 'y' has 5"),
        ({"x": X, "y": Y, "x_test": X[:, 0], "y_test": Y}, r"'x_test' has \(3,\)"),
        ({"x": X, "y": Y, "x_test": X, "y_test": np.eye(6)}, r"'y_test' has \(6,\)"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y.astype(str)}, "in the same way"),
        ({"x": X[:0], "y": Y[:0]}, "'x' is empty"),
        ({"x": zeros_with(np.nan), "y": Y}, "'x' has nan in row 4"),
        ({"x": zeros_with(1e300), "y": Y}, r"1e\+300 in row 4 .* not a finite float32"),
        ({"x": X, "y": [0, 1, -np.inf, 0, 1, 0]}, "'y' has -inf in row 2"),
        ({"x": Y.astype(str), "y": Y}, "must be real numbers"),
        ({"x": X, "y": Y + 1j}, "must be real numbers"),
        ({"x": X, "y": Y, "x_test": X}, "'x_test' has no targets .* y_test"),
        ({"arr_0": X, "arr_1": Y[:5]}, "'arr_0', 'arr_1'.* two with the same number of rows"),
        ({"x": X, "names": Y[:5]}, "'x' has no targets .* y_train.* 'names' has 5"),
        ({"x": X, "X": X, "y": Y}, "Any of 'x', 'X' could be x_train"),
    ],
)
def test_invalid_arrays_are_refused_with_the_cause(read_npz, arrays, message):
    with pytest.raises(InvalidInputError, match=message):
        read_npz(**arrays)


@pytest.mark.parametrize("content", [npy(X)[:-1], npy(X)[:20], idx(X)[:-1], idx(X)[:6]])
def test_a_truncated_array_is_refused(tmp_path, content):
    with pytest.raises(InvalidInputError, match=r"'x' is cut short"):
        stored(tmp_path, {"x": content}, samples=True)


@pytest.mark.parametrize("names", ["t10k-labels train-images t10k-images train-labels", "a b c d"])
@pytest.mark.parametrize("archived", [False, True])
def test_idx_sets_pair_up_in_any_order(tmp_path, names, archived):
    x = X.astype(np.int16) - 300
    contents = [idx(Y[:2]), gzip.compress(idx(x)), idx(x[:2]), gzip.compress(idx(Y))]
    files = dict(zip(names.split(), contents, strict=True))
    data = stored(tmp_path, {"training.tgz": tarred(files, "gz")} if archived else files)
    assert data.profile.parts == {"train": 6, "test": 2}
    assert np.array_equal(data.array("train_x"), x)
    assert np.array_equal(data.array("test_y"), Y[:2])


def test_idx_images_need_their_labels(tmp_path):
    assert stored(tmp_path, {"b": idx(Y), "a": idx(X)}).profile.parts == {"train": 6}
    with pytest.raises(InvalidInputError, match="'train-images' has no targets"):
        stored(tmp_path, {"train-images": idx(X)})
    with pytest.raises(InvalidInputError, match="'train-images' has no targets"):
        stored(tmp_path, {"train-images": idx(X), "t10k-labels": idx(Y)})


@pytest.mark.parametrize(
    "content",
    [
        npy(X),
        gzip.compress(idx(X)),
        npz(anything=X),
        npz(x=X, y=Y, x_test=X[:1]),
        npz(x_train=X[:1], y_train=Y[:1], x_test=X, y_test=Y),
    ],
    ids=["npy", "idx", "only array", "x", "x_test"],
)
def test_samples_to_predict_on(tmp_path, content):
    data = stored(tmp_path, {"upload": content}, samples=True)
    assert (data.files, data.profile.parts) == (["train_x.npy"], {"train": 6})
    assert np.array_equal(data.array("train_x"), X)


def test_unclear_samples_are_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="which of the arrays 'a', 'b'"):
        stored(tmp_path, {"upload": npz(a=X, b=X)}, samples=True)


def test_mnist(tmp_path, monkeypatch):
    monkeypatch.undo()
    data = stored(tmp_path, real_file("mnist.npz"))
    assert data.profile.parts == {"train": 60_000, "test": 10_000}
    assert (data.profile.sample_shape, data.profile.classes) == ([28, 28], list("0123456789"))
    assert data.array("train_y")[:5].tolist() == [5, 0, 4, 1, 9]
