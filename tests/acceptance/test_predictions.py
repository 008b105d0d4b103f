"""For each kind of data, predictions on raw rows give the reported score, as does the bundle."""

import csv
import io
import json
import re
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

import fitd
from tests.support.cluster import until
from tests.support.samples import (
    as_csv,
    assert_finite,
    blobs,
    customers,
    refusal,
    tides,
    upload,
    upload_arrays,
)


@pytest.fixture
def predict(api, keras, download):
    """Predict through the API, and check that the downloaded bundle gives the same answers."""

    def predict(job, rows):
        served = api.act(job["id"], "predict", json={"rows": rows})["predictions"]
        offline = fitd.load(download(job, "bundle.zip")).predict(rows)
        assert_same(served, offline)
        return served

    return predict


def assert_same(served, offline):
    assert_finite(served)
    for from_api, from_bundle in zip(served, offline, strict=True):
        assert from_api.keys() == from_bundle.keys()
        for key, value in from_api.items():
            expected = value if isinstance(value, str) else pytest.approx(value, rel=1e-5, abs=1e-6)
            assert from_bundle[key] == expected


def accuracy(predictions, y_true):
    return np.mean([p["label"] == str(label) for p, label in zip(predictions, y_true, strict=True)])


def table_job(api, train, test, data, **spec):
    datasets = {"dataset": upload(api, as_csv(train)), "test_dataset": upload(api, as_csv(test))}
    return api.train({"data": {**datasets, **data}, "seed": 0, "epochs": 30, **spec})


def test_a_table_of_classes(api, predict):
    test = customers(80, seed=1)
    test[0]["plan"] = "never seen"
    job = table_job(api, customers(600), test, {"target": "churn"}, metrics=["accuracy", "auc"])
    reported, path = job["result"]["scores"]["test"], f"/v1/jobs/{job['id']}/predict"
    answers = predict(job, test)
    assert accuracy(answers, [row["churn"] for row in test]) == pytest.approx(reported["accuracy"])
    assert reported["accuracy"] > 0.85
    assert list(answers[0]["probabilities"]) == ["no", "yes"]

    reformatted = [{k.upper(): str(v).replace(".", ",") for k, v in row.items()} for row in test]
    file = as_csv(reformatted, delimiter=";").decode().encode("utf-16")
    text = api.post(f"{path}?format=csv&keep=customer_id,plan", files={"file": file}).text
    lines = list(csv.DictReader(io.StringIO(text)))
    assert [line["label"] for line in lines] == [answer["label"] for answer in answers]
    assert lines[3]["CUSTOMER_ID"] == "1003"
    assert "'=pro" in {line["PLAN"] for line in lines}

    evaluated = api.act(
        job["id"], "evaluate", json={"dataset": job["spec"]["data"]["test_dataset"]}
    )
    assert evaluated == {"rows": 80, "scores": pytest.approx(reported, abs=1e-6)}
    assert "'plan'" in refusal(api.post(path, json={"rows": [{"age": 3}]}))[2]
    with_a_word = [test[0], {**test[1], "age": "old"}]
    assert "'old' in row 2" in refusal(api.post(path, json={"rows": with_a_word}))[2]
    assert refusal(api.post(path, json={"rows": [[1, 2]]}))[1] == "/rows/0"
    assert api.act(job["id"], "predict", json={"rows": []}) == {"predictions": [], "warnings": []}


def test_a_table_of_numbers_that_outlives_its_dataset(api, predict):
    test = customers(80, seed=1)
    job = table_job(api, customers(600), test, {"target": "spend", "features": ["age", "plan"]})
    assert api.delete(f"/v1/datasets/{job['spec']['data']['dataset']}").status_code == 204
    values = np.array([answer["value"] for answer in predict(job, test)])
    errors = values - [row["spend"] for row in test]
    own_units = {"mae": np.abs(errors).mean(), "loss": np.square(errors).mean()}
    assert job["result"]["scores"]["test"] == pytest.approx(own_units, rel=1e-4)
    assert own_units["mae"] < 5000
    lines = csv.DictReader(io.StringIO(api.artifact(job["id"], "predictions.csv").decode()))
    kept = [float(line["prediction"]) for line in lines if line["split"] == "test"]
    assert kept == pytest.approx(values, rel=1e-5)


def test_a_headerless_file_without_its_target(api):
    x, y = blobs(90, (2,))
    content = "\n".join(
        f"{'abc'[label]},{a:.3f},{b:.3f}" for (a, b), label in zip(x, y, strict=True)
    )
    data = {"dataset": upload(api, content.encode()), "target": "column_1"}
    job = api.train({"data": data, "epochs": 30, "seed": 0})
    answer = api.act(job["id"], "predict", files={"file": b"-1.0,-1.5\n4.0,3.5\n"})
    assert [prediction["label"] for prediction in answer["predictions"]] == ["a", "c"]


def test_text_and_a_hand_written_lstm_fed_by_preprocessing_json_alone(
    api, keras, predict, download
):
    def reviews(rows, seed):
        random = np.random.default_rng(seed)
        filler = ["the", "film", "was", "long", "and", "we", "saw", "it", "twice"]
        return [
            {"text": " ".join([*random.choice(filler, 6), f"So {mood.title()}!"]), "mood": mood}
            for mood in random.choice(["bad", "good"], rows)
        ]

    test, model = reviews(40, seed=1), {"preset": "lstm", "units": 8, "embedding_dim": 8}
    job = table_job(api, reviews(300, seed=0), test, {"target": "mood"}, model=model)
    answers = predict(job, test)
    reported = job["result"]["scores"]["test"]["accuracy"]
    assert accuracy(answers, [row["mood"] for row in test]) == pytest.approx(reported)
    assert reported > 0.9

    (feature,) = json.loads(api.artifact(job["id"], "preprocessing.json"))["input"]["features"]
    tokenizer = feature["tokenizer"]
    ids = {token: index for index, token in enumerate(tokenizer["vocabulary"])}
    plain = [unicodedata.normalize("NFKC", row["text"]).lower() for row in test]
    tokens = [re.findall(tokenizer["pattern"], re.sub(tokenizer["strip"], " ", t)) for t in plain]
    x = keras.utils.pad_sequences(
        [[ids.get(t, 1) for t in row] for row in tokens], feature["sequence_length"]
    )
    layers = keras.layers
    by_hand = keras.Sequential(
        [
            keras.Input((None,)),
            layers.Embedding(len(ids), 8),
            layers.LSTM(8),
            layers.Dense(1, "sigmoid"),
        ]
    )
    by_hand.load_weights(download(job, "model.weights.h5"))
    served = [answer["probabilities"]["good"] for answer in answers]
    assert by_hand.predict(x, batch_size=7, verbose=0)[:, 0] == pytest.approx(served, abs=1e-5)


@pytest.mark.parametrize("every_step", [False, True])
def test_a_forecast_of_one_series_scaled_as_a_whole(api, predict, every_step):
    history, targets = tides(640), ["level", "flow"]
    forecast = {"time": "when", "window": 12, "horizon": [1, 6], "train_every_step": every_step}
    recent = history[600:621]
    data = {"target": targets, "forecast": forecast | {"normalize": False, "season": 1}}
    job = table_job(api, history[:600], recent, data, epochs=15)

    errors = []
    for end in range(12, len(recent) - 5):
        for step in predict(job, recent[:end][::-1]):
            truth = recent[end - 1 + step["step"]]
            assert step["time"] == f"{truth['when']}:00Z"
            errors += [abs(step["values"][name] - truth[name]) for name in targets]
    assert np.mean(errors) == pytest.approx(job["result"]["scores"]["test"]["mae"], rel=1e-4)
    level = json.loads(api.artifact(job["id"], "report.json"))["validation"]["targets"]["level"]
    assert level["mae"] < level["baseline"]["mae"] / 2
    short = api.post(f"/v1/jobs/{job['id']}/predict", json={"rows": recent[:5]})
    assert "last 12 steps" in refusal(short)[2]


def test_images(api, keras, download):
    random = np.random.default_rng(0)

    def picture(label):
        pixels = random.integers(0, 120, (int(random.integers(20, 40)), 30, 3), np.uint8)
        pixels[..., ["red", "green"].index(label)] += 100
        Image.fromarray(pixels).save(out := io.BytesIO(), "JPEG")
        return out.getvalue()

    def archive(files):
        with zipfile.ZipFile(out := io.BytesIO(), "w") as zipped:
            for name, content in files.items():
                zipped.writestr(name, content)
        return out.getvalue()

    labels = ["red", "green"] * 20
    train = {f"train/{label}/{n}.jpg": picture(label) for n, label in enumerate(labels)}
    test = {f"test/{label}/{n}.jpg": picture(label) for n, label in enumerate(labels[:10])}
    augment = [{"type": "RandomFlip"}, {"type": "RandomRotation", "factor": 0.1}, "RandomContrast"]
    data = {"dataset": upload(api, archive(train | test)), "image": {"size": [12, 12]}}
    spec = {"data": {**data, "augment": augment}, "epochs": 8, "seed": 0}
    job = api.train(spec)
    again, plain = (api.train(item)["result"]["scores"] for item in (spec, {**spec, "data": data}))
    assert_finite([again, plain])
    assert again == job["result"]["scores"] != plain

    served = api.act(job["id"], "predict", files={"file": archive(test)})["predictions"]
    probabilities = [p["probabilities"][label] for p, label in zip(served, labels, strict=False)]
    reported = job["result"]["scores"]["test"]
    assert {
        "accuracy": accuracy(served, labels[:10]),
        "loss": -np.log(probabilities).mean(),
    } == pytest.approx(reported, abs=1e-5)
    offline = fitd.load(download(job, "bundle.zip")).predict(list(test.values()))
    assert_same(served, offline)

    named = api.act(job["id"], "predict", files={"file": archive(test)}, params={"keep": "file"})
    assert [item["file"] for item in named["predictions"]] == list(test)
    lines = csv.DictReader(io.StringIO(api.artifact(job["id"], "predictions.csv").decode()))
    truths = {line["file"]: line["truth"] for line in lines if line["split"] == "test"}
    assert truths == dict(zip(test, labels, strict=False))


def test_arrays_are_predicted_while_another_job_trains(api, predict):
    x, y = blobs(120, (3, 2))
    x, y = x * 50 + 1000, np.array(["cat", "dog", "emu"])[y]
    dataset = upload_arrays(api, x_train=x[:90], y_train=y[:90], x_test=x[90:], y_test=y[90:])
    job = api.train({"data": {"dataset": dataset}, "epochs": 10, "seed": 0})
    endless = api.submit({**job["spec"], "epochs": 1, "steps_per_epoch": 10**9})
    try:
        until(lambda: api.job(endless)["progress"]["step"])
        answers = predict(job, x[90:].tolist())
        assert api.job(endless)["status"] == "running"
    finally:
        api.act(endless, "cancel")
    assert accuracy(answers, y[90:]) == pytest.approx(job["result"]["scores"]["test"]["accuracy"])
    assert "[3, 2]" in refusal(api.post(f"/v1/jobs/{job['id']}/predict", json={"rows": [[1]]}))[2]
