"""Uploading weights: what is stored, and the files that are refused."""

import io
import json
import zipfile

import h5py
import numpy as np
import pytest

from fitd import tensor_file
from fitd.errors import FitdError
from service.limits import Limits
from service.weights import reader
from tests.support.numeric import assert_allclose
from tests.support.samples import npz, refusal, upload_weights, weights_file

KERNEL = "layers/dense/vars/0"


def edited(change):
    """Return a small weights file after `change` has been called on it."""
    with h5py.File(out := io.BytesIO(weights_file()), "r+") as file:
        change(file)
    return out.getvalue()


def with_tensor(**arguments):
    return edited(lambda file: file.create_dataset("layers/dense/vars/2", **arguments))


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


@pytest.fixture
def read(tmp_path):
    """A function that reads a file's bytes in this process, and returns the stored arrays."""

    def read(content, **limits):
        (tmp_path / "upload").write_bytes(content)
        contents = reader.read(tmp_path / "upload", tmp_path, Limits(**limits))
        with tensor_file.read(tmp_path / reader.TENSORS_FILE) as arrays:
            return {name: arrays[name] for name in contents.shapes}

    return read


def test_weights_are_uploaded_listed_and_deleted(api):
    key, form = {"Idempotency-Key": "once"}, {"file": ("a.weights.h5", weights_file())}
    first, again = (
        api.post("/v1/weights", files=form, data={"name": "base"}, headers=key) for _ in range(2)
    )
    assert (first.status_code, again.json()) == (201, view := first.json())
    assert view["tensors"] == [
        {"name": KERNEL, "shape": [4, 3]},
        {"name": "layers/dense/vars/1", "shape": [3]},
    ]
    assert (view["name"], view["filename"], view["parameters"]) == ("base", "a.weights.h5", 15)
    assert api.json("GET", first.headers["Location"]) == view
    assert refusal(api.post("/v1/weights", files=form, headers=key))[0] == "idempotency_key_reused"

    whole = upload_weights(api, zipped({"config.json": "{}", "model.weights.h5": weights_file()}))
    listed = [(each["id"], each["has_model"]) for each in api.json("GET", "/v1/weights")["data"]]
    assert listed == [(whole, True), (view["id"], False)]
    assert api.delete(first.headers["Location"]).status_code == 204
    assert refusal(api.get(first.headers["Location"]), 404)
    assert api.service.files.store.list_names("weights") == [whole]


def test_a_refused_upload_leaves_nothing_behind(serve):
    api, part = serve({"upload_bytes": 30_000}), ("file", weights_file())
    assert "max_shard_size" in refusal(api.post("/v1/weights", files=[part, part]))[2]
    assert refusal(api.post("/v1/weights?nmae=a", content=weights_file()))[1] == "/nmae"
    assert refusal(api.post("/v1/weights", content=weights_file()[:-99]))[0] == "malformed"
    assert refusal(api.post("/v1/weights", content=bytes(30_001)), 413)
    assert api.json("GET", "/v1/weights")["data"] == []
    assert api.service.files.store.list_names("weights") == []


def test_kerass_files_give_the_models_weights_and_no_optimizer_state(keras, read, tmp_path):
    layers = [keras.layers.Dense(2, dtype=dtype) for dtype in ("bfloat16", "float16", "float64")]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "a.keras")
    model.save_weights(tmp_path / "a.weights.h5")
    for name in ("a.keras", "a.weights.h5"):
        arrays = read((tmp_path / name).read_bytes()).values()
        for array, weight in zip(arrays, model.get_weights(), strict=True):
            assert array.dtype == np.float32
            assert_allclose(array, weight.astype(np.float32))

    model.layers[0].kernel.assign(np.full((3, 2), np.nan))
    model.save_weights(tmp_path / "nan.weights.h5")
    model.save_weights(tmp_path / "shards.weights.json", max_shard_size=1)
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]).save(tmp_path / "legacy.h5")
    for name, words in {
        "nan.weights.h5": f"{KERNEL} has NaN or infinity in 6 of",
        "shards.weights.json": "without `max_shard_size`",
        "legacy.h5": "Keras 2. Convert it",
    }.items():
        with pytest.raises(FitdError, match=words):
            read((tmp_path / name).read_bytes())


def test_tensors_get_their_names_in_keras_3_and_their_natural_order(read):
    names = {
        "_layer_checkpoint_dependencies/attention/_key_dense/vars/0": "attention/key_dense/vars/0",
        "layers\\dense/vars/0": "dense/vars/0",
        "layers/dense_2/vars/0": "dense_2/vars/0",
        "layers/dense_10/vars/0": "dense_10/vars/0",
    }
    arrays = read(weights_file(dict.fromkeys([*names, "metrics/mean/vars/0"], 1.0)))
    assert list(arrays) == [f"layers/{name}" for name in names.values()]


def test_a_file_cannot_lead_to_another_file(read, tmp_path):
    (other := tmp_path / "other.h5").write_bytes(weights_file())
    layout = h5py.VirtualLayout((4, 3), "f8")
    layout[:] = h5py.VirtualSource(other, KERNEL, (4, 3))
    for words, content in [
        ("is a link", weights_file({"layers": h5py.ExternalLink(other, "layers")})),
        ("is a link", weights_file({KERNEL: h5py.ExternalLink(other, KERNEL)})),
        ("is a link", edited(lambda file: file.update({"vars/0": h5py.SoftLink(f"/{KERNEL}")}))),
        ("virtual", edited(lambda file: file.create_virtual_dataset("vars/0", layout))),
        ("another file", with_tensor(shape=(8,), dtype="u1", external=[(str(other), 0, 8)])),
    ]:
        with pytest.raises(FitdError, match=words):
            read(content)


REFUSED = {
    "other than gzip": lambda: with_tensor(data=np.ones(9), compression="lzf"),
    "does not hold numbers": lambda: with_tensor(data=["a", "b"]),
    "vars/2 does not hold numbers": lambda: with_tensor(data=h5py.Empty("f4")),
    "NaN or infinity in 1 of its 2": lambda: with_tensor(data=[0, 1e300]),
    "FITD_MAX_PARAMETERS": lambda: with_tensor(shape=(2**40, 2**20), dtype="f4", chunks=(1, 1)),
    "times its size": lambda: with_tensor(shape=(10**9,), dtype="f4", chunks=(100,)),
    "inflates": lambda: with_tensor(shape=(1,), dtype="f4", maxshape=(None,), chunks=(10**8,)),
    "deeper ones": lambda: edited(
        lambda file: file.update({"loop/loop": file.create_group("loop")})
    ),
    "/v1/datasets": lambda: weights_file({"x_train": np.ones(3)}),
    "no weights": lambda: weights_file({"optimizer/vars/0": 1}),
    "neither": lambda: npz(kernel=np.ones(3)),
    "neither a": lambda: b"",
    "damaged": lambda: zipped({"config.json": "{", "model.weights.h5": weights_file()}),
    "damaged or": lambda: zipped({"config.json": "{}", "model.weights.h5": "text"}),
    "8 MiB": lambda: zipped({"config.json": json.dumps(" " * 2**23), "model.weights.h5": ""}),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_file_that_is_not_plain_weights_is_refused_with_the_cause(read, words):
    with pytest.raises(FitdError, match=words):
        read(REFUSED[words]())


def test_an_archive_is_measured_before_it_is_unpacked(read, tmp_path):
    with pytest.raises(FitdError, match="FITD_MAX_INFLATED_BYTES"):
        read(zipped({"config.json": "{}", "model.weights.h5": weights_file()}), inflated_bytes=999)
    assert not (tmp_path / "model.weights.h5").exists()
