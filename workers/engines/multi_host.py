"""Runs one job on several hosts.

Host 0 runs the job as if it were alone, and broadcasts each call of its engine and its step runner
for the other hosts to repeat. It makes every time-based decision, such as how many steps go into a
call, so hosts never disagree.

Calls travel over the backend's own collectives, so the other hosts need no token and no port. They
receive a job's arrays once, and after that only row numbers, from which each host gathers its own
rows. The exception is a dataset that host 0 loads shard by shard, whose rows it sends a block at a
time. A message is a JSON header and plain arrays, so it cannot run code.
"""

from __future__ import annotations

import io
import json
import os
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from fitd.protocol.plan import Part
from workers.data.dataset import PADDING, Array, ArrayDataset, Batch, Field, Rows
from workers.engines.compile_config import CompileConfig, DataLayout
from workers.engines.engine import AugmentConfig, Datasets, Engine
from workers.engines.feeding import Feed
from workers.engines.interface import Backend, Program
from workers.engines.step_runner import CallResult, StepRunner, TrainingSteps

if TYPE_CHECKING:
    from workers.modeling.loss_and_metrics import MetricState

Result = TypeVar("Result")
Header = dict[str, Any]

_FRAME_WORDS = 2**13
"""The size of a broadcast in int32 words. A longer message is finished in a second one."""
_CHUNK_BYTES = 2**24
_KEEPALIVE_SECONDS = 1


class LeaderEngine(Engine):
    """The engine of host 0."""

    def __init__(self, backend: Backend, choice: str) -> None:
        super().__init__(backend, choice)
        self.max_whole_bytes = sys.maxsize  # Then they are sent once, and not in every epoch.
        self._lock = threading.Lock()
        self._sent_keys: set[str] = set()
        """The keys of the arrays that the other hosts have."""
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def load_with_layout(
        self,
        layout: DataLayout,
        datasets: Datasets,
        augment: AugmentConfig,
        ping_or_stop: Callable[[], None],
    ) -> dict[Part, Feed]:
        whole = {part: d for part, d in datasets.items() if isinstance(d, ArrayDataset)}
        arrays = {f.key: f.array for dataset in whole.values() for f in dataset.fields.values()}
        self._sent_keys &= arrays.keys()
        self.on_all_hosts({"call": "keep", "keys": list(self._sent_keys)})
        for key in arrays.keys() - self._sent_keys:
            self._send_array(key, arrays[key], ping_or_stop)
        header = {
            "call": "load",
            "layout": layout.model_dump(mode="json"),
            "augment": augment.model_dump(mode="json"),
            "parts": {part: _describe_fields(dataset) for part, dataset in whole.items()},
            "sharded": [part for part in datasets if part not in whole],
        }
        load = partial(super().load_with_layout, layout, datasets, augment, ping_or_stop)
        return self.on_all_hosts(header, [dataset.rows for dataset in whole.values()], load)

    def runner_for(self, config: CompileConfig) -> StepRunner:
        header = {"call": "runner", "config": config.model_dump(mode="json")}
        runner_for = super().runner_for
        return self.on_all_hosts(header, [], lambda: runner_for(config))

    def on_all_hosts(
        self,
        header: Header,
        arrays: Iterable[Array] = (),
        local_call: Callable[[], Result] = lambda: None,  # type: ignore[assignment,return-value]
    ) -> Result:
        """Tell the other hosts which call to make, and then make it on this host."""
        message = io.BytesIO()
        np.savez(message, np.frombuffer(json.dumps(header).encode(), np.uint8), *arrays)
        with self._lock:
            _broadcast_bytes(self.backend, message.getvalue())
            return local_call()

    def _create_runner(self, config: CompileConfig) -> StepRunner:
        return _LeaderRunner(config, self.backend.build_program(config), self)

    def _send_array(self, key: str, array: Array, ping_or_stop: Callable[[], None]) -> None:
        data = array.reshape(-1).view(np.uint8)
        for start in range(0, len(data), _CHUNK_BYTES):
            self.on_all_hosts({"call": "append", "key": key}, [data[start : start + _CHUNK_BYTES]])
            ping_or_stop()
        self._sent_keys.add(key)

    def _keep_alive(self) -> None:
        """Keep idle collectives from timing out, and notice a lost host before the next job."""
        while True:
            time.sleep(_KEEPALIVE_SECONDS)
            try:
                self.on_all_hosts({"call": "idle"})
            except Exception:
                traceback.print_exc(limit=0)
                os._exit(1)


class _LeaderRunner(StepRunner):
    """The step runner of host 0. Every host has all variables, so reading them is a local call."""

    def __init__(self, config: CompileConfig, program: Program, engine: LeaderEngine) -> None:
        super().__init__(config, program)
        self._on_all_hosts = engine.on_all_hosts

    def set_frozen(self, weights: Mapping[str, Array]) -> None:
        for path, values in weights.items():  # One message for all could take gigabytes.
            assign = partial(super().set_frozen, {path: values})
            self._on_all_hosts({"call": "freeze", "path": path}, [values], assign)

    def restore(self, state: Mapping[str, Array]) -> None:
        unsent: dict[str, Array] = {}
        for path, values in state.items():  # One message for all could take gigabytes.
            unsent[path] = values
            if sum(one.nbytes for one in unsent.values()) > _CHUNK_BYTES:
                self._on_all_hosts({"call": "state", "paths": [*unsent]}, unsent.values())
                unsent = {}
        restore = partial(super().restore, state)
        self._on_all_hosts({"call": "restore", "paths": [*unsent]}, unsent.values(), restore)

    def train(
        self, feed: Feed, steps: TrainingSteps, metric_state: MetricState
    ) -> Iterator[CallResult]:
        if isinstance(feed.dataset, ArrayDataset):
            yield from self._train_on_all_hosts(feed, steps, metric_state)
            return
        size = self.steps_per_train_call.maximum
        for start in range(0, len(steps.row_numbers), size):
            block, row_numbers = self._send_block(feed, steps.row_numbers[start : start + size])
            block_steps = replace(
                steps,
                first_step=steps.first_step + start,
                row_numbers=row_numbers,
                learning_rates=steps.learning_rates[start : start + size],
            )
            for result in self._train_on_all_hosts(block, block_steps, metric_state):
                metric_state = result.metric_state
                yield result

    def evaluate(self, feed: Feed, *, outputs: bool = False) -> Iterator[CallResult]:
        rows, size = (
            feed.dataset.rows,
            self.steps_per_eval_call.maximum * self.evaluation_batch_size,
        )
        blocks: Iterable[Feed] = [feed]
        if not isinstance(feed.dataset, ArrayDataset):
            starts = range(0, len(rows), size)
            blocks = (self._send_block(feed, rows[start : start + size])[0] for start in starts)
        for block in blocks:
            header = {"call": "evaluate", "part": block.part, "outputs": outputs}
            self._on_all_hosts(header, [block.dataset.rows])
            yield from self._in_lockstep(super().evaluate(block, outputs=outputs))

    def _train_on_all_hosts(
        self, feed: Feed, steps: TrainingSteps, metric_state: MetricState
    ) -> Iterator[CallResult]:
        scalars = {name: getattr(steps, name) for name in ("first_step", "seed", "class_weight")}
        header = {"call": "train", "part": feed.part, "steps": scalars}
        self._on_all_hosts(header, [steps.row_numbers, steps.learning_rates, metric_state])
        return self._in_lockstep(super().train(feed, steps, metric_state))

    def _send_block(self, feed: Feed, rows: Rows) -> tuple[Feed, Rows]:
        """Send some rows of a sharded dataset. Return a feed of them, and their new numbers."""
        is_real = rows != PADDING
        arrays = feed.dataset.take(rows[is_real], feed.layout.fields)
        self._on_all_hosts(
            {"call": "block", "part": feed.part, "names": [*arrays]}, arrays.values()
        )
        numbers = np.full_like(rows, PADDING)
        numbers[is_real] = np.arange(is_real.sum())
        return replace(feed, dataset=_block_dataset(arrays)), numbers

    def _in_lockstep(self, calls: Iterator[CallResult]) -> Iterator[CallResult]:
        """Make each call on all hosts, with the number of steps that this host chose for it."""
        while True:
            steps = [self.steps_per_train_call.current, self.steps_per_eval_call.current]
            header = {"call": "next", "steps": steps}
            if not (result := self._on_all_hosts(header, [], lambda: next(calls, None))):
                return
            yield result


class FollowerEngine:
    """Repeats host 0's calls on another host. The job's arrays are kept in temporary files."""

    def __init__(self, engine: Engine, folder: Path) -> None:
        self._engine, self._folder = engine, folder
        self._files: dict[str, IO[bytes]] = {}
        self._feeds: dict[Part, Feed] = {}
        self._runner: Any = None
        self._state: dict[str, Array] = {}
        """The variables that have arrived so far for the next `restore`."""
        self._calls: Iterator[CallResult] = iter(())

    def follow(self) -> NoReturn:
        """Repeat calls for ever. Raises when a host of the group is lost."""
        while True:
            received = _broadcast_bytes(self._engine.backend, b"")
            with np.load(io.BytesIO(received), allow_pickle=False) as message:
                header, *arrays = message.values()
            self._repeat(json.loads(header.tobytes()), arrays)

    def _repeat(self, header: Header, arrays: list[Array]) -> None:
        match header:
            case {"call": "keep", "keys": keys}:
                self._feeds, self._calls = {}, iter(())
                for key in self._files.keys() - keys:
                    self._files.pop(key).close()
            case {"call": "append", "key": key}:
                self._append(key, arrays[0])
            case {"call": "load"}:
                self._load(header, arrays)
            case {"call": "runner", "config": config}:
                self._runner, self._calls = None, iter(())  # Free the old runner's memory first.
                self._runner = self._engine.runner_for(CompileConfig.model_validate(config))
            case _:
                self._repeat_on_runner(header, arrays)

    def _repeat_on_runner(self, header: Header, arrays: list[Array]) -> None:
        match header:
            case {"call": "freeze", "path": path}:
                self._runner.set_frozen({path: arrays[0]})
            case {"call": "state" | "restore" as call, "paths": paths}:
                self._state |= dict(zip(paths, arrays, strict=True))
                if call == "restore":
                    self._runner.restore(self._state)
                    self._state = {}
            case {"call": "train", "part": part, "steps": scalars}:
                row_numbers, rates, metric_state = arrays
                steps = TrainingSteps(row_numbers=row_numbers, learning_rates=rates, **scalars)
                self._calls = self._runner.train(self._feeds[part], steps, metric_state)
            case {"call": "block", "part": part, "names": names}:
                block = _block_dataset(dict(zip(names, arrays, strict=True)))
                self._feeds[part] = replace(self._feeds[part], dataset=block)
            case {"call": "evaluate", "part": part, "outputs": outputs}:
                feed = self._feeds[part].select(arrays[0])
                self._calls = self._runner.evaluate(feed, outputs=outputs)
            case {"call": "next", "steps": [train_steps, eval_steps]}:
                self._runner.steps_per_train_call.current = train_steps
                self._runner.steps_per_eval_call.current = eval_steps
                next(self._calls, None)

    def _append(self, key: str, data: Array) -> None:
        if key not in self._files:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._files[key] = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._files[key].write(data.data)
        self._files[key].flush()

    def _load(self, header: Header, rows: list[Array]) -> None:
        def field(key: str, dtype: str, stored: list[int], shape: list[int], offsets: Any) -> Field:
            array = np.memmap(self._files[key], dtype, "r", shape=tuple(stored))
            return Field(key, np.asarray(array), tuple(shape), np.array(offsets, np.int32))

        datasets = {
            part: ArrayDataset({name: field(*facts) for name, facts in fields.items()}, part_rows)
            for (part, fields), part_rows in zip(header["parts"].items(), rows, strict=True)
        }
        datasets |= {part: _block_dataset({"": np.empty(0)}) for part in header["sharded"]}
        layout = DataLayout.model_validate(header["layout"])
        augment = AugmentConfig.model_validate(header["augment"])
        self._feeds = self._engine.load_with_layout(layout, datasets, augment, lambda: None)


def _block_dataset(arrays: Batch) -> ArrayDataset:
    fields = {name: Field(name, array, array.shape[1:]) for name, array in arrays.items()}
    return ArrayDataset(fields, np.arange(len(next(iter(arrays.values()))), dtype=np.int32))


def _describe_fields(dataset: ArrayDataset) -> dict[str, list[Any]]:
    """Return what a follower needs to rebuild each field from the bytes that it was sent."""
    return {
        name: [f.key, f.array.dtype.name, f.array.shape, f.shape, f.offsets.tolist()]
        for name, f in dataset.fields.items()
    }


def _broadcast_bytes(backend: Backend, message: bytes) -> bytes:
    """Return host 0's message on every host.

    A broadcast is compiled for each length, so lengths are rounded up to powers of two.
    """
    framed = len(message).to_bytes(8) + message

    def broadcast(start: int, words: int) -> bytes:
        frame = framed[start : start + 4 * words].ljust(4 * words, b"\0")
        return backend.broadcast(np.frombuffer(frame, np.int32)).tobytes()

    received = broadcast(0, _FRAME_WORDS)
    end = 8 + int.from_bytes(received[:8])
    if (missing := end - len(received)) > 0:
        received += broadcast(len(received), max(1 << (missing // 4).bit_length(), _FRAME_WORDS))
    return received[8:end]
