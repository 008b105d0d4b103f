"""Splitting arrays or images, and fitting the preprocessing of their samples and targets."""

from collections.abc import Mapping
from pathlib import Path

from fitd.errors import InvalidInputError, pointer_to
from fitd.notice import Notice
from fitd.preprocessing.columns import Source
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.inputs import Arrays, Input
from fitd.preprocessing.outputs import Classes, Numbers, Output
from fitd.protocol.plan import Part
from fitd.spec.augment import ColorAugmentation
from service.datasets.stored import Subset
from service.preparation import labels, splits
from service.preparation.arrays import targets
from service.preparation.arrays.inputs import FittedInput, fit_input, inferred_fields
from service.preparation.arrays.keys import find_array, require_array
from service.preparation.folds import assign_folds
from service.preparation.interface import PreparationRequest, PreparedData
from service.preparation.named_errors import about_input, about_output
from service.preparation.sample_weights import check_sample_weights
from service.preparation.shuffling import measure_class_spread


def fit_arrays(
    request: PreparationRequest, plan: splits.SplitPlan, split_file: Path
) -> PreparedData:
    """Prepare a dataset of arrays or of images."""
    data, pool, warnings = request.data, plan.pool, plan.warnings
    if request.train.profile.kind == "images" and len(data.input_names) > 1:
        raise InvalidInputError(
            "Folders of images give a model one input. For several, upload the images with a "
            "table that has a column for each.",
            pointer="/data/inputs",
        )
    keys = {
        name: find_array(pool, (data.inputs or {}).get(name), "x", _input_pointer(request, name))
        for name in data.input_names
    }
    outputs: dict[str, Output] = {}
    strata = []
    for name in data.output_names:
        with about_output(data, name):
            outputs[name] = output = targets.fit_output(
                request, name, keys.values(), pool, warnings
            )
        if isinstance(output, Classes):
            outputs[name] = output = request.inherit_output(name, output)
            if not output.shape:
                strata.append(labels.encode_classes(output, targets.read_labels(pool, output.key)))
    split = splits.split_at_random(pool, plan.fractions, strata, data.split_seed)
    parts = splits.order_parts(split | plan.predefined)
    folds = assign_folds(pool, parts["train"], plan.folds, strata, data.split_seed)

    fitted = _fit_inputs(request, keys, parts, warnings)
    inputs: dict[str, Input] = {name: one.input for name, one in fitted.items()}
    inputs = request.inherited.inputs if request.inherited else inputs
    for rows in parts.values():
        check_arrays(rows, inputs, outputs)

    class_counts, within_one = {}, []
    for name, output in outputs.items():
        if isinstance(output, Numbers):
            source = next((n for n, key in keys.items() if key == output.key), data.input_names[0])
            samples, scale_pixels = inputs[source], fitted[source].scale != "none"
            assert isinstance(samples, Arrays)
            train = parts["train"].sample() if output.reconstructs else parts["train"]
            scaled, is_within = targets.fit_scaling(output, samples, train, scale_pixels)
            outputs[name] = request.inherit_output(name, scaled)
            within_one += [name] * is_within
        else:
            with about_output(data, name):
                class_counts[name] = targets.count_classes(output, parts)
            is_arrays = request.train.profile.kind == "arrays"
            warnings += targets.warn_of_renumbering(output) if is_arrays else []
        _check_augmentation(request, outputs[name])

    weights = None
    if data.sample_weight:
        weights = Source(column=find_array(pool, data.sample_weight, "", "/data/sample_weight"))
        warnings += check_sample_weights(weights, parts)
    preprocessing = Preprocessing(inputs=inputs, outputs=outputs, sample_weight=weights)
    return PreparedData(
        preprocessing=preprocessing,
        parts=splits.write_split(parts, preprocessing, split_file, folds),
        folds=plan.folds,
        filled_in=plan.filled_in | inferred_fields(data, fitted) | labels.task_fields(outputs),
        class_counts=class_counts,
        class_spread=measure_class_spread(pool, strata),
        targets_within_one=within_one,
        warnings=warnings + _warn_of_unused_arrays(request, preprocessing),
    )


def check_arrays(rows: Subset, inputs: Mapping[str, Input], outputs: Mapping[str, Output]) -> None:
    """Refuse rows whose samples or targets do not have the shapes that the model works with."""
    for one in inputs.values():
        if isinstance(one, Arrays) and one.kind == "arrays":
            shape = list(rows.first_row(require_array(rows, one.key)).shape[1:]) or [1]
            if shape != one.shape:
                samples = "samples" if one.key == "x" else repr(one.key)
                raise InvalidInputError(
                    f"This dataset has {samples} of shape {shape}, and the model takes "
                    f"{one.shape}.",
                    pointer=rows.pointer,
                )
    for output in outputs.values():
        targets.check_targets(rows, output)


def _input_pointer(request: PreparationRequest, name: str) -> str:
    return pointer_to("data", "inputs", *([name] if request.data.inputs else []))


def _fit_inputs(
    request: PreparationRequest,
    keys: Mapping[str, str],
    parts: Mapping[Part, Subset],
    warnings: list[Notice],
) -> dict[str, FittedInput]:
    """Fit each input. Those that go through the same weights are all scaled as the first is."""
    fitted: dict[str, FittedInput] = {}
    for name, key in keys.items():
        with about_input(request.data, name):
            for rows in parts.values() if request.train.profile.kind == "arrays" else ():
                require_array(rows, key)
            fitted[name] = own = fit_input(request, name, key, parts, warnings)
        twin = fitted[request.requirements.twins(name)[0]]
        if (twin.scale, twin.input.shape[-1]) == (own.scale, own.input.shape[-1]):
            scaled = own.input.model_copy(update={"scaling": twin.input.scaling})
            fitted[name] = own._replace(input=scaled)
    return fitted


def _check_augmentation(request: PreparationRequest, output: Output) -> None:
    moves_pixels = not all(isinstance(a, ColorAugmentation) for a in request.data.augment or [])
    if moves_pixels and len(output.shape) > 1:
        raise InvalidInputError(
            "This augmentation would move the pixels but not their targets. Use only "
            "RandomBrightness and RandomContrast.",
            pointer="/data/augment",
        )


def _warn_of_unused_arrays(
    request: PreparationRequest, preprocessing: Preprocessing
) -> list[Notice]:
    """Warn of the arrays that a job which names none leaves out, since it may not mean to."""
    data, keys = request.data, preprocessing.array_keys()
    arrays = {} if data.inputs or data.outputs else request.train.profile.arrays or {}
    if unused := [key for key, a in arrays.items() if key not in keys and a.role not in ("x", "y")]:
        message = (
            f"These arrays are not used: {', '.join(map(repr, unused[:10]))}. To use one, name it "
            "in `data.inputs`, `data.outputs` or `data.sample_weight`."
        )
        return [Notice(code="unused_arrays", message=message, count=len(unused))]
    return []
