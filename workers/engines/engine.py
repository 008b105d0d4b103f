"""The training process's hold on its devices. It caches data and compiled programs between jobs."""

import gc
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from itertools import accumulate
from typing import Any

from pydantic import BaseModel

from fitd import plugins
from fitd.preprocessing.subwords import padded_lengths
from fitd.pretrained import extra
from fitd.protocol.plan import Part
from fitd.spec.augment import AnyAugmentation
from workers.data.dataset import Array, ArrayDataset, Dataset
from workers.engines.compile_config import CompileConfig, DataLayout, FieldLayout, TextLayout
from workers.engines.devices import hardware
from workers.engines.feeding import Augmenter, Feed, resident_array
from workers.engines.interface import Backend
from workers.engines.step_runner import StepRunner, step_seed
from workers.lru_cache import LRUCache
from workers.modeling.model_config import ModelConfig

_MAX_CACHED_RUNNERS = 8
_MAX_BYTES_BESIDE_BACKBONE = 2**26
"""A head runs while its backbone stays on the devices. A larger model gets all of the memory."""

Datasets = Mapping[Part, Dataset]


class AugmentConfig(BaseModel, frozen=True):
    augmentations: list[AnyAugmentation] = []
    seed: int = 0
    fields: tuple[str, ...] = ()
    """The batch's arrays that hold the images."""


_NO_AUGMENTATION = AugmentConfig()


class Engine:
    """Gives a job a `Feed` for each part of its data, and a `StepRunner` for its model."""

    def __init__(self, backend: Backend, choice: str) -> None:
        self.backend = backend
        installed = {"plugins": plugins.installed(), "pretrained": extra.has(extra.TO_TRAIN)}
        self.device = backend.device.model_copy(update=installed)
        self.choice = choice
        """A sentence that says which device was chosen, and why."""
        self.versions = {"keras": version("keras"), self.device.backend: backend.version}
        self.numerics = {
            **self.versions,
            "backend": self.device.backend,
            "device": self.device.kind,
            "replicas": str(self.device.replicas),
            "threads": str(hardware.cores()),
            **backend.numerics,
        }
        """Everything outside the job that affects floating-point rounding."""
        self.max_data_bytes = min(backend.max_data_bytes, hardware.memory_bytes() // 8)
        """How much data may be resident on each device."""
        self.max_whole_bytes = self.max_data_bytes
        """Up to this size, the shards of a dataset are best joined before training starts."""
        self.loading_threads = min(max(hardware.cores() // 2, 1), 8)
        """How many shards to download and encode at a time."""
        self._resident: LRUCache[Any] = LRUCache(self.max_data_bytes)
        # Building a program may need all hosts of a group, so their caches must never differ.
        is_single_host = len(backend.local_replicas) == self.device.replicas
        self._runners: LRUCache[StepRunner] = LRUCache(
            self.max_data_bytes // 2, _MAX_CACHED_RUNNERS if is_single_host else 1
        )
        self._backbone_runner: LRUCache[StepRunner] = LRUCache(0, max_items=1)

    def load(
        self,
        model_config: ModelConfig,
        datasets: Datasets,
        augment: AugmentConfig = _NO_AUGMENTATION,
        ping_or_stop: Callable[[], None] = lambda: None,
    ) -> dict[Part, Feed]:
        """Return a feed for each part. If all parts fit on a device together, copy them there.

        `ping_or_stop` is called regularly while data is sent to other hosts, and may raise to stop.
        """
        stored = _distinct(datasets.values())
        layout = DataLayout(
            fields={
                name: FieldLayout.from_fields(
                    [d.fields[name] for d in stored], model_config.dtype_of(name)
                )
                for name in stored[0].fields
            },
            stored_rows=sum(dataset.stored_rows for dataset in stored),
            largest_part=max(map(len, datasets.values())),
            augmented=augment.fields if augment.augmentations else (),
            texts=TextLayout.of(model_config),
        )
        is_whole = all(isinstance(dataset, ArrayDataset) for dataset in stored)
        layout = layout.for_device(self.device.accelerator, self.max_data_bytes * is_whole)
        return self.load_with_layout(layout, datasets, augment, ping_or_stop)

    def load_with_layout(
        self,
        layout: DataLayout,
        datasets: Datasets,
        augment: AugmentConfig,
        ping_or_stop: Callable[[], None],
    ) -> dict[Part, Feed]:
        """Do the part of `load` that every host of a group repeats."""
        stored = _distinct(datasets.values())
        starts = accumulate((dataset.stored_rows for dataset in stored), initial=0)
        first_rows = {dataset.key: start for dataset, start in zip(stored, starts, strict=False)}
        feed = partial(
            Feed,
            layout=layout,
            replicas=self.device.replicas,
            local_replicas=self.backend.local_replicas,
            resident=self._make_resident(stored, layout),
            augment=self._augmenter(augment),
        )
        return {
            part: feed(part, d, first_row=first_rows[d.key], lengths=_text_lengths(d, layout))
            for part, d in datasets.items()
        }

    def runner(
        self, model: ModelConfig, data: DataLayout, batch_size: int, steps: int, runs: int = 1
    ) -> StepRunner:
        """Return a runner for `runs` jobs of about `steps` steps, on feeds laid out as `data`."""
        mode, reason = self.backend.choose_mode(model, batch_size, steps, runs)
        config = CompileConfig(
            model=model, mode=mode, data=data, batch_size=batch_size, replicas=self.device.replicas
        )
        runner = self.runner_for(config)
        runner.description = f"{reason} {self._describe(data)}"
        return runner

    def runner_for(self, config: CompileConfig) -> StepRunner:
        """Do the part of `runner` that every host of a group repeats."""
        key, create = config.model_dump_json(), partial(self._create_runner, config)
        # Weights, gradients and two slots, in float32
        size = 16 * config.model.count_params() * config.model.members
        if config.model.is_pretrained:
            evicted = self._runners.shrink_to(_MAX_BYTES_BESIDE_BACKBONE)
            if self._backbone_runner.keep_only([key]) or evicted:
                gc.collect()  # Their weights are in reference cycles.
            return self._backbone_runner.get_or_create(key, size, create)
        if size > _MAX_BYTES_BESIDE_BACKBONE and self._backbone_runner.keep_only([]):
            gc.collect()
        return self._runners.get_or_create(key, size, create)

    def _create_runner(self, config: CompileConfig) -> StepRunner:
        return StepRunner(config, self.backend.build_program(config))

    def _make_resident(self, stored: Sequence[Dataset], data: DataLayout) -> dict[str, Any]:
        """Return each field on the devices, or nothing if the data is streamed."""
        layouts = data.fields if data.resident else {}
        keys = {
            name: (*(dataset.fields[name].key for dataset in stored), layout.dtype)
            for name, layout in layouts.items()
        }
        self._evict_other_data(list(keys.values()))

        def put(name: str) -> Any:
            fields = [dataset.fields[name] for dataset in stored]
            return self.backend.device_put(resident_array(fields, layouts[name]))

        return {
            name: self._resident.get_or_create(
                keys[name], layout.resident_bytes(data.stored_rows), partial(put, name)
            )
            for name, layout in layouts.items()
        }

    def _evict_other_data(self, keys: Sequence[Hashable]) -> None:
        """Free the device memory that earlier jobs' data holds, since this job may need it."""
        captured = self.backend.programs_capture_data
        if self.device.accelerator == "cpu" and not captured:
            return
        if self._resident.keep_only(keys) and captured:
            self._runners.keep_only([])
            self._backbone_runner.keep_only([])
            gc.collect()  # Traced functions are in reference cycles.

    def _augmenter(self, config: AugmentConfig) -> Augmenter | None:
        if not config.augmentations:
            return None
        # This imports Keras, which must wait until the backend has set up its environment.
        from workers.modeling.augmentation import build_augmenter

        replica = self.backend.local_replicas[0]
        return build_augmenter(config.augmentations, step_seed(config.seed), replica)

    def _describe(self, data: DataLayout) -> str:
        if data.resident:
            return f"The data stays on the device{'s' * (self.device.replicas > 1)}."
        if data.augmented:
            return "Batches are augmented on the host, and streamed."
        if not self.max_data_bytes:
            return "Each host streams its own rows of the batches."
        return "The data is too large to keep on the device, and is streamed."


def _text_lengths(dataset: Dataset, layout: DataLayout) -> Array | None:
    if (texts := layout.texts) is None:
        return None
    arrays = [dataset.fields[name].array for name in texts.fields]
    return padded_lengths(arrays, texts.pad_id, texts.lengths)


def _distinct(datasets: Iterable[Dataset]) -> list[Dataset]:
    """Return one dataset for each set of stored arrays."""
    return list({dataset.key: dataset for dataset in datasets}.values())
