"""Keeps trainers and data between jobs, and decides how each job is run."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

import keras
import tensorflow as tf

from fitd.spec.layers.core import Dropout
from fitd.spec.layers.recurrent import GRU, LSTM
from workers.engines import hardware
from workers.engines.shelf import Shelf
from workers.engines.tensorflow import dropout, recurrent
from workers.engines.tensorflow.feeds import Feed, Resident, Streamed
from workers.engines.tensorflow.modes import Mode, choose_mode
from workers.engines.tensorflow.strategies import Choice
from workers.engines.tensorflow.trainer import TensorFlowTrainer
from workers.training.examples import Examples
from workers.training.network import Substitutes
from workers.training.recipe import Recipe

_MOST_TRAINERS = 8


class TensorFlowEngine:
    def __init__(self, choice: Choice) -> None:
        self._strategy = choice.strategy
        self.device, self.choice = choice.device, choice.explanation
        self.versions = {"keras": keras.__version__, "tensorflow": tf.__version__}
        self.conditions = {
            **self.versions,
            "device": self.device.kind,
            "replicas": str(self.device.replicas),
            "threads": str(hardware.cores()),
            "oneDNN": os.environ["TF_ENABLE_ONEDNN_OPTS"],
        }
        room = min(hardware.memory_bytes() // 8, 2**31)
        self._data: Shelf[tf.Tensor] = Shelf(room)
        self._trainers: Shelf[TensorFlowTrainer] = Shelf(room // 2, _MOST_TRAINERS)

    def trainer(
        self, recipe: Recipe, examples: Examples, batch_size: int, steps: int
    ) -> TensorFlowTrainer:
        mode, why = choose_mode(self.device, recipe, batch_size, steps)
        resident, how = self._keep_on_device(examples)

        def make() -> TensorFlowTrainer:
            feed: Feed = Resident(self._data) if resident else Streamed(self._strategy)
            substitutes = self._substitutes(recipe, mode)
            return TensorFlowTrainer(
                self._strategy, recipe, feed, batch_size, len(examples), substitutes, mode
            )

        layout = [
            (f.array.shape, f.array.dtype, f.offsets.tobytes()) for f in (examples.x, examples.y)
        ]
        key = (recipe.model_dump_json(), *layout, len(examples), batch_size, mode, resident)
        # Weights, gradients and two optimizer slots, in float32.
        trainer = self._trainers.get(key, 16 * recipe.summary().parameters, make)
        trainer.method = f"{why} {how}"
        return trainer

    def trace(self, folder: Path) -> AbstractContextManager[None]:
        profile: AbstractContextManager[None] = tf.profiler.experimental.Profile(str(folder))
        return profile

    def ran_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, tf.errors.ResourceExhaustedError) or (
            isinstance(error, tf.errors.OpError) and "out of memory" in str(error).lower()
        )

    def lost_device(self, error: Exception) -> bool:
        lost = tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.DeadlineExceededError
        return isinstance(error, lost)

    def _substitutes(self, recipe: Recipe, mode: Mode) -> Substitutes:
        """Logical CPU devices get none, so that they run just what a TPU's cores would."""
        if (self.device.accelerator, self.device.replicas, recipe.precision) != (
            "cpu",
            1,
            "float32",
        ):
            return {}
        return {
            LSTM: recurrent.LSTM,
            GRU: recurrent.GRU,
            **({Dropout: dropout.Dropout} if mode == "xla" else {}),
        }

    def _keep_on_device(self, examples: Examples) -> tuple[bool, str]:
        if self.device.replicas > 1 or self.device.accelerator == "tpu":
            return False, "Batches are streamed to the replicas."
        if examples.augment:
            return False, "Batches are augmented on the host, and streamed."
        if examples.x.array.nbytes + examples.y.array.nbytes > self._data.room:
            return False, "The data is too large to keep on the device, and is streamed."
        return True, "The data stays on the device."
