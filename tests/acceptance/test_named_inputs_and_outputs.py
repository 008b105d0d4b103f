"""Jobs with several inputs, outputs or labels, from the upload to every way of using the model."""

import base64
import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fitd
from tests.support.branched_models import siamese
from tests.support.numeric import assert_allclose
from tests.support.samples import as_csv, listings, npz, refusal, upload, upload_arrays, zip_of

TABLE, IMAGES = listings()
ARCHIVE = zip_of({"listings.csv": as_csv(TABLE), **IMAGES})


@pytest.fixture(scope="module")
def job(shared_cluster):
    """No model is given, so each kind of column gets a tower."""
    data = {
        "dataset": upload(shared_cluster.api, ARCHIVE),
        "outputs": {"price": "price", "pool": "has_pool"},
        "sample_weight": "trust",
        "test_split": 0.2,
    }
    training = {"epochs": 25, "seed": 0, "optimizer": {"type": "Adam", "learning_rate": 0.003}}
    return shared_cluster.api.train(
        {"data": data, "exports": ["saved_model", "tflite"], **training}
    )


def numbers_in(predictions):
    outputs = [prediction["outputs"] for prediction in predictions]
    return [[one["price"]["value"] / 100, one["pool"]["probabilities"]["yes"]] for one in outputs]


def test_every_kind_of_column_is_learned_from(api, job):
    assert job["spec"]["data"]["inputs"] == {
        "table_input": ["size", "extras", "position"],
        "review_input": ["review"],
        "photo_input": ["photo"],
    }
    scores = job["result"]["scores"]["test"]
    assert scores["price_mae"] < 30  # Without any one of the three kinds, it would be about 50.
    assert scores["pool_accuracy"] > 0.9
    assert {"val_loss", "val_price_loss", "val_price_mae", "pool_accuracy"} <= job["metrics"].keys()

    report = json.loads(api.artifact(job["id"], "report.json"))["test"]["outputs"]
    assert report["price"]["mae"] == pytest.approx(scores["price_mae"], rel=1e-4)
    assert report["pool"]["accuracy"] == pytest.approx(scores["pool_accuracy"])
    lines = pl.read_csv(api.artifact(job["id"], "predictions.csv")).filter(split="test")
    rows = [TABLE[number - 1] for number in lines["row"]]
    assert lines["photo"].to_list() == [row["photo"] for row in rows]
    assert lines["pool_truth"].to_list() == [row["has_pool"] for row in rows]
    errors = (lines["price_prediction"] - lines["price_truth"]).to_numpy()
    weights = np.array([row["trust"] for row in rows])
    assert scores["price_loss"] == pytest.approx(np.mean(weights * errors**2), rel=1e-4)


def test_the_report_judges_each_output_and_its_threshold_gives_the_scores_it_says(api, job):
    report = json.loads(api.artifact(job["id"], "report.json"))
    importance = {one["column"]: one["value"] for one in report["importance"]}
    assert importance.keys() == {"size", "extras", "position", "review", "photo"}
    assert min(importance[column] for column in ("size", "review", "photo")) > 0.05
    assert "calibration" not in report["test"]["outputs"]["price"]
    chosen, tested = (report[p]["outputs"]["pool"]["threshold"] for p in ("validation", "test"))
    assert chosen["value"] == tested["value"]

    remote = fitd.Client(str(api.base_url))
    stored = remote.dataset(job["spec"]["data"]["dataset"])
    lines = pl.read_csv(api.artifact(job["id"], "predictions.csv")).filter(split="test")

    def labels(threshold):
        predictions = remote.job(job["id"]).predict(stored, threshold=threshold)
        return pl.Series([predictions[n - 1]["outputs"]["pool"]["label"] for n in lines["row"]])

    assert (labels(tested["value"]) == lines["pool_truth"]).mean() == tested["accuracy"]
    assert set(labels(0)) == {"yes"}


def test_every_way_to_predict_agrees(api, keras, job, download, tmp_path):
    dataset, rows = job["spec"]["data"]["dataset"], TABLE[:5]
    as_lists = [
        row | {"position": json.loads(row["position"]), "extras": row["extras"].split(";")}
        for row in rows
    ]
    in_json = [row | {"photo": base64.b64encode(IMAGES[row["photo"]]).decode()} for row in as_lists]
    expected = numbers_in(api.act(job["id"], "predict", json={"rows": in_json})["predictions"])

    stored = api.act(job["id"], "predict?keep=listing_id,photo", json={"dataset": dataset})
    assert [(p["listing_id"], p["photo"]) for p in stored["predictions"]] == [
        (str(row["listing_id"]), row["photo"]) for row in TABLE
    ]
    from_file = api.act(job["id"], "predict", files={"file": ("rows.zip", ARCHIVE)})
    bundle = fitd.load(download(job, "bundle.zip"))
    with_bytes = [row | {"photo": IMAGES[row["photo"]]} for row in rows]
    offline = bundle.predict(with_bytes)
    remote = fitd.Client(str(api.base_url)).job(job["id"]).predict(with_bytes)
    frame = pl.DataFrame([row | {"photo": IMAGES[row["photo"]]} for row in as_lists])
    frame.write_parquet(parquet := io.BytesIO())
    typed = api.act(job["id"], "predict", files={"file": ("rows", parquet.getvalue())})
    answers = [answer["predictions"] for answer in (stored, from_file, typed)]
    zipfile.ZipFile(io.BytesIO(ARCHIVE)).extractall(tmp_path / "listings")
    answers.append(fitd.Client(str(api.base_url)).job(job["id"]).predict(tmp_path / "listings"))
    for predictions in (*answers, offline, remote, bundle.predict(frame)):
        assert_allclose(numbers_in(predictions[:5]), expected, atol=1e-5)

    csv = api.post(f"/v1/jobs/{job['id']}/predict?format=csv&top_k=1", json={"rows": in_json}).text
    assert csv.splitlines()[0] == "price_value,pool_label,pool_label_1,pool_probability_1"
    answer = api.post(f"/v1/jobs/{job['id']}/predict", json={"rows": rows})
    assert refusal(answer)[1] == "/rows/0/photo"
    other = {"dataset": upload(api, as_csv([{"sise": 1, "rooms": 2}]))}
    assert (
        "Did you mean 'sise'?" in refusal(api.post(f"/v1/jobs/{job['id']}/predict", json=other))[2]
    )
    assert api.act(job["id"], "evaluate", json={"dataset": dataset})["scores"]["price_mae"] < 30


def test_both_exports_agree_with_the_bundle(keras, job, download, tmp_path):
    tf = pytest.importorskip("tensorflow")
    bundle, rows = fitd.load(download(job, "bundle.zip")), pl.DataFrame(TABLE[:5])
    rows = rows.with_columns(photo=pl.Series([IMAGES[name] for name in rows["photo"]]))
    encoded = {name: one.encode(rows) for name, one in bundle._preprocessing.inputs.items()}
    expected = np.array(numbers_in(bundle.predict(rows)))

    shutil.unpack_archive(download(job, "saved_model.zip"), tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served/1")).signatures["serving_default"](
        size=rows["size"].to_numpy(),
        position=np.array([*map(json.loads, rows["position"])], np.float32),
        photo=encoded["photo_input"].astype(np.float32),
        **{name: tf.constant(rows[name].to_list()) for name in ("review", "extras")},
    )
    assert_allclose(served["price_value"] / 100, expected[:, 0], atol=1e-5)
    assert_allclose(served["pool_probabilities"][:, 1], expected[:, 1], atol=1e-5)

    lite = tf.lite.Interpreter(str(download(job, "model.tflite"))).get_signature_runner()
    inputs = bundle._preprocessing.inputs
    outputs = lite(**{name: array.astype(inputs[name].dtype) for name, array in encoded.items()})
    assert_allclose(outputs["pool"][:, 0], expected[:, 1], atol=1e-4)


def test_it_goes_on_from_an_earlier_job_and_in_a_sweep(api, job):
    scored = api.train({"init_from": job["id"], "epochs": 0})
    assert scored["result"]["scores"]["test"] == pytest.approx(job["result"]["scores"]["test"])

    sweep = {
        "job": {"init_from": job["id"], "epochs": 1, "data": {"augment": ["RandomContrast"]}},
        "parameters": {"optimizer.learning_rate": {"values": [1e-5, 0.3]}},
        "method": "grid",
        "objective": "val_price_mae",
    }
    started = api.json("POST", "/v1/sweeps", json=sweep)
    best = api.json("GET", f"/v1/sweeps/{started['id']}?wait=120")["best"]
    assert best["parameters"] == {"optimizer.learning_rate": 1e-5}


def test_named_arrays_are_predicted_in_every_form(api, keras, download):
    model, x, y = siamese(keras)
    dataset = upload_arrays(api, a=x["left"], b=x["right"], y=y["same"])
    data = {"dataset": dataset, "inputs": {"right": "b", "left": "a"}}
    job = api.train({"data": data, "model": {"keras": model.to_json()}, "epochs": 1})
    bundle = fitd.load(download(job, "bundle.zip"))
    expected = bundle.model.predict_on_batch([x["left"], x["right"]])[:, 0]

    rows = [{"left": a.tolist(), "right": b.tolist()} for a, b in zip(*x.values(), strict=True)]
    requests = [
        {"json": {"rows": rows}},
        {"json": {"dataset": dataset}},
        {"files": {"file": ("rows.npz", io.BytesIO(npz(b=x["right"], a=x["left"])))}},
    ]
    answers = [api.act(job["id"], "predict", **request)["predictions"] for request in requests]
    client = fitd.Client(str(api.base_url))
    remote = client.job(job["id"])
    answers += [remote.predict(x), remote.predict(client.dataset(dataset)), bundle.predict(x)]
    for predictions in answers:
        assert_allclose([p["probabilities"]["1"] for p in predictions], expected, atol=1e-5)
    answer = api.post(f"/v1/jobs/{job['id']}/predict", json={"rows": [{"left": rows[0]["left"]}]})
    assert "'right' is missing" in refusal(answer)[2]


@pytest.mark.parametrize("target", ["tags", ["big", "odd", "red"]], ids=["tags", "columns"])
def test_a_row_may_have_several_labels(api, target):
    random, rows = np.random.default_rng(0), []
    for size, parity, colour in random.integers(2, size=(200, 3)).tolist():
        flags = {"big": size, "odd": parity, "red": colour}
        features = {"size": size + random.random() / 4, "parity": parity, "colour": "br"[colour]}
        rows.append(features | flags | {"tags": ";".join(tag for tag in flags if flags[tag])})
    data = {"dataset": upload(api, as_csv(rows)), "target": target, "features": [*features]}
    job = api.train({"data": data, "metrics": ["accuracy", "f1_score"], "epochs": 20, "seed": 0})

    predictions = api.act(job["id"], "predict", json={"rows": rows})["predictions"]
    assert [";".join(p["labels"]) for p in predictions] == [row["tags"] for row in rows]
    assert job["result"]["scores"]["validation"]["f1_score"] == pytest.approx(1)
    report = json.loads(api.artifact(job["id"], "report.json"))["validation"]
    assert [label["label"] for label in report["classes"]] == ["big", "odd", "red"]
    if target != "tags":  # Programs that read several targets as numbers go on working.
        assert predictions[0]["values"] == predictions[0]["probabilities"]
        assert report["targets"]["big"]["mae"] < report["targets"]["big"]["baseline"]["mae"]


def test_a_folder_of_texts_is_trained_on_and_predicted(api, tmp_path):
    for number in range(40):
        label, word = [("bad", "dull"), ("good", "fine")][number % 2]
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{number}.txt").write_text(f"a {word} film, and {word} actors")
    client = fitd.Client(str(api.base_url))
    job = client.submit(data=client.upload(tmp_path), model="mlp", epochs=30, seed=0).wait()
    predictions = job.predict(tmp_path)
    assert len(predictions) == 40
    assert all(Path(one["file"]).parent.name == one["label"] for one in predictions)
