"""A job can undo how an upload parsed a cell, and is warned of the parsing that it keeps."""

import pytest

from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.samples import as_table
from tests.support.samples import as_csv, codes, refusal, upload


@pytest.fixture
def validate(api):
    """A function that validates a job on a table whose column `c` repeats the given cells."""

    def validate(cells, **data):
        rows = [{"c": cell, "x": n / 7, "y": n % 5 * 1.5} for n, cell in enumerate(cells * 20)]
        data = {"dataset": upload(api, as_csv(rows)), "target": "c", **data}
        return api.post("/v1/jobs/validate", json={"data": data})

    return validate


def preprocessing_of(answer):
    return Preprocessing.model_validate(answer.raise_for_status().json()["preprocessing"])


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["1.1", "1.10", "1.2"], {"types": {"c": "category"}}),
        (["1.1", "1.10", "1.2"], {"task": "classification"}),
        (["AA", "Aa", "aa"], {"verbatim": ["c"]}),
        (["APAC", "EMEA", "NA"], {"verbatim": ["C"]}),
        (["+1", "1", "1.0"], {"verbatim": ["c"]}),
        (["1/2/2024", "3/4/2024"], {"types": {"c": "category"}}),
    ],
)
def test_labels_can_be_kept_as_they_were_written(validate, cells, options):
    answer = validate(cells, **options)
    assert sorted(preprocessing_of(answer).first_output.labels) == sorted(cells)
    assert not [w for w in answer.json()["warnings"] if w.get("column") == "c"]


def test_a_feature_that_is_kept_as_written_tells_raw_rows_apart(validate):
    cells = ["AA", "Aa", "aa", "NA"]
    inputs = preprocessing_of(validate(cells, target="y", verbatim=["c"], features=["c"])).inputs[
        "input"
    ]
    encoded = inputs.encode(as_table([{"c": cell} for cell in cells], [inputs]))
    assert [inputs.features[0].categories[hot] for hot in encoded.argmax(axis=1)] == cells


def test_a_cell_that_was_read_as_missing_can_be_replaced(validate):
    answer = validate(["10", "20", "nil", "30"], task="regression", replace={"c": {"nil": 100}})
    assert preprocessing_of(answer).first_output.unscaling.offset[0] == pytest.approx(40, abs=5)
    assert not {"missing_target", "replace_unused"} & set(codes(answer.json()))


@pytest.mark.parametrize(
    ("cells", "code", "remedy"),
    [
        (["NA", "APAC", "EMEA"], "missing_values", "`data.verbatim`"),
        (["AA", "Aa", "BB"], "merged_labels", "`data.verbatim`"),
        (["1.1", "1.10", "2.5"], "merged_numbers", "`data.types`"),
        (["$5", "€7", "$9"], "mixed_units", "one unit"),
    ],
)
def test_an_upload_warning_is_repeated_on_a_job_that_uses_the_column(validate, cells, code, remedy):
    (warning,) = [w for w in validate(cells).json()["warnings"] if w["code"] == code]
    assert (warning["column"], remedy in warning["message"]) == ("c", True)
    assert code not in codes(validate(cells, target="y", exclude=["c"]).json())


def test_the_error_for_a_target_merged_into_one_class_suggests_verbatim(validate):
    _, pointer, detail = refusal(validate(["AA", "Aa", "aa"]))
    assert (pointer, "`data.verbatim`" in detail) == ("/data/target", True)
