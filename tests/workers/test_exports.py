"""The SavedModel's own preprocessing against the bundle's, for every kind of data."""

import shutil
import types

import numpy as np
import pytest

from fitd.bundle import Bundle
from fitd.preprocessing.document import Preprocessing
from fitd.spec.job import ResolvedSpec
from tests.support.numeric import assert_allclose
from tests.support.samples import as_csv, blobs, customers, tides, upload, upload_arrays
from tests.support.series import store_sales
from workers.modeling.model_config import ModelConfig


@pytest.fixture
def exported(api, keras, tmp_path):
    """An untrained model as a bundle, and a function that calls its SavedModel."""
    import tensorflow as tf

    from workers.exports import saved_model
    from workers.modeling.builder import build_export_model

    def exported(**spec):
        found = api.json("POST", "/v1/jobs/validate", json=spec)
        preprocessing = Preprocessing.model_validate(found["preprocessing"])
        config = ModelConfig.from_spec(
            ResolvedSpec.model_validate(found["spec"]), preprocessing, "float32"
        )
        model = build_export_model(config, seed=0)
        saved_model.write(model, preprocessing, tmp_path / "saved_model.zip")
        shutil.unpack_archive(tmp_path / "saved_model.zip", tmp_path / "served")
        loaded = tf.saved_model.load(tmp_path / "served/1")

        def serve(column):
            signature = loaded.signatures["serving_default"]
            specs = signature.structured_input_signature[1].items()
            answers = signature(
                **{n: tf.constant(column(n, s.dtype.is_floating), s.dtype) for n, s in specs}
            )
            return {name: answer.numpy() for name, answer in answers.items()}

        return Bundle(model, preprocessing, {}), serve

    return exported


def column_of(rows):
    def column(name, numeric):
        name = {"Seats_paid": "Seats (paid)"}.get(name, name)
        return [
            (np.nan if numeric else "") if row[name] in ("", None) else row[name] for row in rows
        ]

    return column


def test_a_table_with_gaps_strangers_and_other_spellings(api, exported):
    table = [
        {**row, "Seats (paid)": n % 3 - 1, "debt": -200 if n % 5 else n}
        for n, row in enumerate(customers())
    ]
    clean_up = {
        "types": {"Seats (paid)": "category"},
        "missing_values": {"debt": [-200]},
        "replace": {"plan": {"gratis": "free"}},
    }
    bundle, serve = exported(
        data={"dataset": upload(api, as_csv(table)), "target": "spend", **clean_up}
    )
    rows = table[:20]
    for row, change in zip(rows, [
        {"plan": " TEAM "}, {"plan": "Gratis"}, {"plan": "unheard of"}, {"plan": ""}, {"note": ""},
        {"joined": ""}, {"joined": "2024-02-29T23:30:15+02:00"}, {"joined": "1969-01-05 06:07"},
        {"Seats (paid)": 7}, {"Seats (paid)": None}, {"note": "LOVES<br>the \uff34eam!"},
    ], strict=False):  # fmt: skip
        row.update(change)
    expected = [each["value"] for each in bundle.predict(rows)]
    assert serve(column_of(rows))["value"] == pytest.approx(expected, rel=1e-6)


TEXTS = [
    "It's a GREAT film, <i>really</i> great!",
    "ΟΔΟΣ και οδός",
    "这部电影很好 ｶﾞ ﬁne",
    "?",
    "cafe\u0301 or CAF\u00c9",
    "İyi  film\n5$",
]
REVIEWS = [{"text": f"{text} take {n} of it", "label": n % 3} for n, text in enumerate(TEXTS * 12)]


def test_tf_idf_in_any_script(api, exported):
    data = {"dataset": upload(api, as_csv(REVIEWS)), "target": "label", "types": {"text": "text"}}
    bundle, serve = exported(data=data)
    assert bundle._preprocessing.inputs["input"].features[0].type == "tf_idf"
    rows = [{"text": text} for text in [*TEXTS, "", "films", "great take", "zzz"]]
    expected = np.array([list(each["probabilities"].values()) for each in bundle.predict(rows)])
    assert_allclose(serve(column_of(rows))["probabilities"], expected, atol=1e-6, rtol=1e-7)


@pytest.mark.parametrize("side", ["pre", "post"])
def test_text_in_any_script(api, exported, side, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    from workers.exports import tflite

    text = {"sequence_length": 6, "padding": side, "truncating": side}
    data = {
        "dataset": upload(api, as_csv(REVIEWS)),
        "target": "label",
        "types": {"text": "text"},
        "text": text,
    }
    bundle, serve = exported(data=data, model={"preset": "lstm", "units": 4})
    rows = [{"text": text} for text in [*TEXTS, "", "film"]]
    expected = np.array([list(each["probabilities"].values()) for each in bundle.predict(rows)])
    assert_allclose(serve(column_of(rows))["probabilities"], expected, atol=1e-6, rtol=1e-7)

    import polars as pl

    tflite.write(bundle.model, bundle._preprocessing, tmp_path / "model.tflite")
    lite = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    ids = bundle._preprocessing.inputs["input"].encode(pl.DataFrame(rows[:1]))
    assert_allclose(lite(input=ids)["output"], expected[:1], atol=1e-6, rtol=1e-7)


def test_a_forecast_with_a_gap_in_its_window(api, exported):
    forecast = {"time": "when", "window": 6, "horizon": [1, 3], "relative": True}
    table = [{**row, "gate": n % 3} for n, row in enumerate(tides())]
    data = {
        "dataset": upload(api, as_csv(table)),
        "target": ["level", "flow"],
        "types": {"gate": "category"},
        "forecast": forecast,
    }
    bundle, serve = exported(data=data, model={"preset": "mlp"})
    windows = [table[start : start + 6] for start in (0, 100)]
    windows[0][4]["level"] = windows[0][5]["level"] = windows[1][0]["flow"] = None
    windows[1][5]["gate"] = None
    answers = serve(lambda *wanted: [column_of(window)(*wanted) for window in windows])
    for name in ("level", "flow"):
        expected = [[step["values"][name] for step in bundle.predict(rows)] for rows in windows]
        assert_allclose(answers[name], expected, atol=1e-4, rtol=1e-7)


def test_many_series_with_known_columns_and_a_short_history(api, exported):
    table = store_sales(days=40).cast({"date": str})
    forecast = {
        "time": "date",
        "series": ["store", "item"],
        "known": ["promotion", "price"],
        "window": 8,
        "horizon": 2,
        "quantiles": [0.1, 0.9],
    }
    data = {"dataset": upload(api, table.write_csv().encode()), "target": "sales"}
    bundle, serve = exported(data=data | {"forecast": forecast}, model={"preset": "mlp"})
    windows = [table[start : start + 10].to_dicts() for start in (0, 200)]
    windows[0][3]["sales"] = windows[0][4]["price"] = None
    windows[1][:5] = [dict.fromkeys(table.columns)] * 5
    for row in (*windows[0][8:], *windows[1][8:]):
        row["sales"] = None

    def column(name, numeric):
        steps = {"promotion": slice(10), "price": slice(10), "sales": slice(8), "date": slice(8)}
        return [column_of(rows)(name, numeric)[steps.get(name, -1)] for rows in windows]

    answers, steps = serve(column), bundle.predict([*windows[0], *windows[1][5:]])
    expected = [[s["values"]["sales"], *s["quantiles"]["sales"].values()] for s in steps]
    served = np.dstack([answers["sales"], answers["sales_quantiles"]]).reshape(4, 3)
    assert_allclose(served, expected, atol=1e-3, rtol=1e-4)


def test_arrays_with_a_mask(api, exported):
    x, _ = blobs(30, (4, 4))
    bundle, serve = exported(data={"dataset": upload_arrays(api, x=x, y=np.where(x > 1, 255, 0))})
    assert np.isfinite(bundle.model(x)).all()  # Or both would take the first class everywhere.
    assert serve(lambda *_: x)["value"].tolist() == [each["value"] for each in bundle.predict(x)]


def test_a_converter_that_dies_costs_a_warning(tmp_path, monkeypatch):
    from workers.training.results import exports

    warnings = []
    reporter = types.SimpleNamespace(
        ping_or_stop=lambda: None, warn=lambda *notice: warnings.append(notice)
    )
    real = exports.Child
    monkeypatch.setattr(exports, "Child", lambda _: real("workers.exports.no_such_converter"))
    (tmp_path / "model.tflite").write_text("half")
    exports.write_exports(["tflite"], tmp_path, reporter)
    assert [code for code, _ in warnings] == ["export_failed"]
    assert list(tmp_path.iterdir()) == []
