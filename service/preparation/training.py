"""Preparing a job's data for training: choosing each part's rows, and fitting the preprocessing.

A *part* is the train, validation or test rows. No data is copied or encoded here. The result is a
file of row numbers and a `Preprocessing` document, which a worker applies to the stored dataset.
The inputs of a sharded dataset are fitted on a sample. Only what decides the split, such as the
target, is read in full.

Three functions do the fitting, and each takes the same steps. It decides whether the target is
classes or numbers, splits the rows, fits the encoders and the scaling on the training rows, and
checks that the other parts can be read with it.

fit_arrays    Arrays and images are split at random. Samples are at most resized and scaled.
fit_table     A table is split at random, by group or by time. Each feature gets an encoder.
fit_forecast  A time series is split by time. A sample is a window of consecutive rows.

Conversations have nothing to fit, and go to `fit_chat`, which tokenizes them.
"""

from collections.abc import Callable
from pathlib import Path

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing import row_checks
from fitd.preprocessing.document import Preprocessing
from fitd.protocol.plan import Part
from fitd.spec.data import Data
from service.datasets.stored import StoredDataset
from service.preparation import splits, upload_warnings
from service.preparation.arrays.fitting import fit_arrays
from service.preparation.chat.fitting import fit_chat
from service.preparation.forecasting.fitting import check_forecast_options, fit_forecast
from service.preparation.interface import PreparationRequest, PreparedData
from service.preparation.tables.columns import choose_original_columns
from service.preparation.tables.defaults import suits_folds
from service.preparation.tables.fitting import fit_table

_OPTIONS_BY_KIND = {
    "table": (
        "features", "exclude", "types", "verbatim", "missing_values", "replace", "text",
        "forecast", "split_by", "split_by_time", "bins",
    ),
    "table or images": ("image",),
    "table or arrays": ("sample_weight",),
}  # fmt: skip
_UNIT_WARNINGS = ("percent_as_fraction", "out_of_range")

_Fit = Callable[[PreparationRequest, splits.SplitPlan, Path], PreparedData]


def prepare_training(request: PreparationRequest, split_file: Path) -> PreparedData:
    """Split the data and fit its preprocessing. Write each part's row numbers to `split_file`."""
    if request.requirements.chat:
        return fit_chat(request, split_file)
    _check_request(request)
    request = choose_original_columns(request)
    fit = fit_table if request.train.profile.kind == "table" else fit_arrays
    if request.data.forecast:
        check_forecast_options(request)
        fit = fit_forecast
    folds, prepared = request.requirements.folds, None
    if folds and request.requirements.folds_are_optional:
        prepared, folds = _try_default_folds(fit, request, split_file), None
    prepared = prepared or fit(request, splits.plan_split(request, folds), split_file)
    prepared.warnings += _check_datasets(request, prepared.preprocessing)
    return prepared


def _try_default_folds(
    fit: _Fit, request: PreparationRequest, split_file: Path
) -> PreparedData | None:
    """Prepare the data with folds that the spec did not ask for, unless they do not suit it."""
    if not suits_folds(request):
        return None
    try:
        prepared = fit(request, splits.plan_split(request, request.requirements.folds), split_file)
    except InvalidInputError as error:
        if error.code != "too_few_for_folds":
            raise
        return None
    # A text may have turned out to be the only useful column, and its model would train in turn.
    has_tokens = any(one.ids_below for one in prepared.preprocessing.inputs.values())
    is_slow = has_tokens and not (request.inherited or request.requirements.on_features)
    return None if is_slow else prepared


def _check_request(request: PreparationRequest) -> None:
    """Refuse options, held-out datasets or a parent job that do not suit the training data."""
    data, train, kind = request.data, request.train, request.train.profile.kind
    for kinds, options in _OPTIONS_BY_KIND.items():
        for option in options:
            if kind not in kinds and getattr(data, option) != Data.model_fields[option].default:
                raise InvalidInputError(
                    f"`data.{option}` is for a dataset of the kind {kinds}, and this one's kind is "
                    f"{kind}. Leave it out.",
                    pointer=f"/data/{option}",
                )
    if request.inherited:
        train.require_kind(request.inherited.kind, "/data/dataset")
        upload_warnings.check_guessed_formats(train, request.inherited, "/data/dataset")
    for part, dataset in request.held_out.items():
        dataset.require_kind(kind, f"/data/{part}_dataset")


def _check_datasets(request: PreparationRequest, preprocessing: Preprocessing) -> list[Notice]:
    """Check each dataset against the fitted preprocessing, and return the warnings."""
    warnings = []
    for part, dataset in request.held_out.items():
        upload_warnings.check_guessed_formats(dataset, preprocessing, f"/data/{part}_dataset")
    for dataset in {dataset.id: dataset for dataset in request.datasets}.values():
        warnings += upload_warnings.for_job(dataset, preprocessing)
    if request.inherited:
        warnings += _check_unseen_rows(request.train, "train", preprocessing)
    for part, dataset in request.held_out.items():
        notices = _check_unseen_rows(dataset, part, preprocessing)
        warnings += [notice for notice in notices if notice.code in _UNIT_WARNINGS]
    return warnings


def _check_unseen_rows(
    dataset: StoredDataset, part: Part, preprocessing: Preprocessing
) -> list[Notice]:
    """Return warnings about the values in rows that the preprocessing was not fitted on."""
    rows = dataset.part_or_train(part, "/data/dataset").sample()
    notices = row_checks.check_values(preprocessing, lambda name: rows.read([name]))
    return [upload_warnings.name_dataset(notice, dataset) for notice in notices]
