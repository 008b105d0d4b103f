"""The reference jobs on real data, on one backend and number of replicas.

    python -m benchmarks.references [--backend jax] [--replicas 8] [--seed 0] [NAME ...]

The data is found through FITD_TEST_DATA, and the jobs in `jobs/` beside that folder. Besides the
five jobs, a name may be `fashion-preset` or `weather-default`, which leave the model to fitd, or
`fashion-keras`, which trains `fashion-cnn` with plain Keras on the same rows.
"""

import argparse
import csv
import gzip
import io
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.figures import row
from benchmarks.peers import keras_model
from tests.support.cluster import DATA, FASHION_MNIST, Api, temporary

JOBS = ["mnist-small", "mnist-mlp", "imdb-lstm", "weather-gru", "fashion-cnn"]
FASHION_EPOCHS = 2
"""The job asks for 20, which would take hours on a CPU."""


def read_job(name: str) -> dict[str, Any]:
    return json.loads((DATA.parent / "jobs" / f"{name}.json").read_text())


def upload_data(api: Api, name: str) -> dict[str, Any]:
    """Upload a job's data, and return the job's spec, which names that dataset."""

    def with_dataset(spec: dict[str, Any], dataset: dict[str, Any]) -> dict[str, Any]:
        return {**spec, "data": {**spec.get("data", {}), "dataset": dataset["id"]}}

    if name.startswith("mnist"):
        return with_dataset(read_job(name), api.upload(DATA / "mnist.npz"))
    if name.startswith("fashion"):
        spec = {**read_job("fashion-cnn"), "epochs": FASHION_EPOCHS}
        if name == "fashion-preset":
            spec = {"model": {"preset": "cnn"}}
        return with_dataset(spec, api.upload(*FASHION_MNIST.glob("*.gz")))
    if name == "imdb-lstm":
        for part in ("train", "test"):
            api.upload(DATA / f"imdb_{part}.csv.gz", name=f"imdb-{part}")
        return read_job(name)
    weather = read_job("weather-gru")
    if name == "weather-default":
        forecast = {"time": weather["data"]["forecast"]["time"], "horizon": 24}
        weather = {"data": {"target": "TEMP", "test_split": 0.1, "forecast": forecast}}
    return with_dataset(weather, api.upload(DATA / "pollution.csv"))


def train_with_fitd(api: Api, spec: dict[str, Any]) -> list[str]:
    """Train the job, and return the cells of its row in the table."""
    job = api.train(spec)
    test = json.loads(api.artifact(job["id"], "report.json"))["test"]
    if "accuracy" in test:
        score = f"accuracy {test['accuracy']:.4f}"
    else:
        temperature = test["targets"]["TEMP"]["steps"][-1]
        score = "TEMP MAE at {step} h {mae:.3f}, baseline {baseline_mae:.3f}".format(**temperature)
    if spec.get("name") == "fashion-cnn":
        model, (x, y) = _load_model(api, job["id"]), _read_fashion("t10k")
        score += f", or {_score_with_batch_statistics(model, x, y):.4f} with batch statistics"
    last_epoch = api.epochs(job["id"])[-1]
    return [
        score,
        f"{last_epoch['epoch']} epochs, the last with loss {last_epoch['metrics']['loss']:.4f}",
        f"{sum(job['result']['timing'].values()):.0f} s",
        f"waited {job['result']['host_wait_share']:.1%}",
    ]


def train_with_keras(api: Api, spec: dict[str, Any]) -> list[str]:
    """Train the same model in plain Keras, and return the cells of its row in the table."""
    import keras

    # One step of a tiny model is enough to learn which rows fitd holds out.
    tiny = {**spec, "model": {"preset": "mlp", "units": []}, "epochs": 1, "steps_per_epoch": 1}
    predictions = api.artifact(api.train(tiny)["id"], "predictions.csv").decode("utf-8-sig")
    lines = csv.DictReader(io.StringIO(predictions))
    held_out = [int(line["row"]) - 1 for line in lines if line["split"] == "validation"]
    x, y = (np.delete(array, held_out, axis=0) for array in _read_fashion("train"))
    x_test, y_test = _read_fashion("t10k")
    x, x_test = x / 255, x_test / 255

    keras.utils.set_random_seed(spec["seed"])
    model = keras_model((28, 28, 1), spec["model"]["layers"], spec["optimizer"]["learning_rate"])
    losses = model.fit(x, y, spec["batch_size"], spec["epochs"], verbose=0).history["loss"]
    _, accuracy = model.evaluate(x_test, y_test, spec["batch_size"], verbose=0)

    with_batch_statistics = _score_with_batch_statistics(model, x_test, y_test)
    return [
        f"accuracy {accuracy:.4f}, or {with_batch_statistics:.4f} with batch statistics",
        f"{len(losses)} epochs on {len(x):,} rows, the last with loss {losses[-1]:.4f}",
    ]


def _load_model(api: Api, job_id: str) -> Any:
    import keras

    with tempfile.NamedTemporaryFile(suffix=".keras") as file:
        Path(file.name).write_bytes(api.artifact(job_id, "model.keras"))
        return keras.saving.load_model(file.name)


def _score_with_batch_statistics(model: Any, x: np.ndarray, y: np.ndarray) -> float:
    """Return the accuracy with each batch's own statistics in place of the moving averages."""
    import keras

    for layer in model.layers:
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0
    outputs = [model(batch, training=True) for batch in np.split(x, 20)]
    return float(np.mean(np.concatenate(outputs).argmax(axis=1) == y))


def _read_fashion(part: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the images, with pixels from 0 to 255, and their labels."""
    images, labels = (
        np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8)
        for name in (f"{part}-images-idx3-ubyte.gz", f"{part}-labels-idx1-ubyte.gz")
    )
    return images[16:].reshape(-1, 28, 28, 1).astype(np.float32), labels[8:]


def main(names: list[str], backend: str, replicas: int, seed: int) -> None:
    with temporary() as cluster:
        cluster.up(f"--backend={backend}", f"--replicas={replicas}")
        for name in names:
            spec = {**upload_data(cluster.api, name), "seed": seed}
            train = train_with_keras if name == "fashion-keras" else train_with_fitd
            row(name, *train(cluster.api, spec))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=JOBS)
    parser.add_argument("--backend", choices=["tensorflow", "jax"], default="tensorflow")
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
