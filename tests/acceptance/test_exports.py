"""Each export, in its own runtime and without fitd, agrees with `/predict`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support.samples import as_csv, codes, customers, upload

WITHOUT_FITD = """
import json, sys
sys.modules["fitd"] = sys.modules["workers"] = None
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

columns, encoded = json.load(sys.stdin)
serve = tf.saved_model.load("served/1").signatures["serving_default"]
types = serve.structured_input_signature[1]
saved = serve(**{name: tf.constant(columns[name], types[name].dtype) for name in types})
run = Interpreter("model.tflite").get_signature_runner()
details = run.get_input_details()
lite = run(**{name: np.array(encoded[name], details[name]["dtype"]) for name in encoded})
labels = [label.decode() for label in saved["label"].numpy()]
print(json.dumps([labels, saved["probabilities"].numpy().tolist(), lite["output"].tolist()]))
"""


@pytest.mark.long
def test_both_exports_of_a_table_agree_with_predict(api, download, tmp_path):
    import polars as pl

    from fitd.bundle import read_description

    data = {"dataset": upload(api, as_csv(customers())), "target": "churn"}
    job = api.train({"data": data, "epochs": 5, "exports": ["saved_model", "tflite"]})
    assert "export_failed" not in codes(job)
    rows = [{**row, "age": row["age"] or None} for row in customers(20, seed=1)]
    served = api.act(job["id"], "predict", json={"rows": rows})["predictions"]

    download(job, "model.tflite")
    shutil.unpack_archive(download(job, "saved_model.zip"), tmp_path / "served")
    columns = {
        name: [np.nan if row[name] is None else row[name] for row in rows] for name in rows[0]
    }
    inputs = read_description(download(job, "bundle.zip"))[0].inputs
    encoded = {name: one.encode(pl.DataFrame(rows)).tolist() for name, one in inputs.items()}
    output = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_FITD],
        input=json.dumps([columns, encoded]),
        cwd=tmp_path,
        text=True,
    )
    labels, saved, lite = json.loads(output)
    expected = np.array([list(prediction["probabilities"].values()) for prediction in served])
    assert labels == [prediction["label"] for prediction in served]
    assert np.array(saved) == pytest.approx(expected, abs=1e-5)
    assert np.array(lite) == pytest.approx(expected[:, 1:], abs=1e-5)


def test_the_curve_is_a_tensorboard_event_file(api, download):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    job = api.train({"data": {"dataset": "digits"}, "epochs": 3})
    folder = download(job, "events.out.tfevents.fitd").parent
    events, rows = EventAccumulator(str(folder)).Reload(), api.epochs(job["id"])
    assert [row["epoch"] for row in rows] == [1, 2, 3]
    for tag, key in {"loss/train": "loss", "accuracy/validation": "val_accuracy"}.items():
        scalars = {event.step: event.value for event in events.Scalars(tag)}
        assert scalars == pytest.approx({row["epoch"]: row["metrics"][key] for row in rows})
