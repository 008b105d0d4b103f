"""Keeps trainers and data between jobs, and decides how each job is fed."""

from importlib.metadata import version
from typing import Any

from fitd import plugins
from workers.engines import hardware
from workers.engines.blueprint import Blueprint, Layout
from workers.engines.hosts import Group
from workers.engines.interface import Backend
from workers.engines.lockstep import Leader
from workers.engines.shelf import Shelf
from workers.engines.trainer import Trainer
from workers.training.examples import Examples, Field
from workers.training.recipe import Recipe

_MOST_TRAINERS = 8


class Engine:
    def __init__(self, backend: Backend, choice: str, group: Group | None = None) -> None:
        self.backend = backend
        self.device = backend.device.model_copy(update={"plugins": plugins.installed()})
        self.choice = choice
        """Which device it took and why."""
        self.versions = {"keras": version("keras"), self.device.backend: backend.version}
        self.conditions = {
            **self.versions,
            "backend": self.device.backend,
            "device": self.device.kind,
            "replicas": str(self.device.replicas),
            "threads": str(hardware.cores()),
            **backend.conditions,
        }
        """All that decides how sums round, besides the job."""
        self._program = Leader(backend).program if group and group.leads else backend.program
        room = min(hardware.memory_bytes() // 8, 2**31)
        self._data: Shelf[Any] = Shelf(room)
        # A group's other hosts hold only the latest program.
        self._trainers: Shelf[Trainer] = Shelf(room // 2, 1 if group else _MOST_TRAINERS)

    def trainer(self, recipe: Recipe, examples: Examples, batch_size: int, steps: int) -> Trainer:
        """A trainer for about so many steps over data shaped as `examples` is."""
        mode, why = self.backend.mode(recipe, batch_size, steps)
        resident, how = self._keep_on_device(examples)
        x, y = (Layout.of(field, resident=resident) for field in (examples.x, examples.y))
        blueprint = Blueprint(
            recipe=recipe,
            mode=mode,
            x=x.model_copy(update={"dtype": "float32"}) if examples.augment else x,
            y=y,
            rows=len(examples),
            batch_size=batch_size,
            replicas=self.device.replicas,
        )
        trainer = self._trainers.get(
            blueprint.model_dump_json(),
            16 * recipe.parameters,  # Weights, gradients and two slots, in float32.
            lambda: Trainer(blueprint, self._program(blueprint), self._on_device),
        )
        trainer.method = f"{why} {how}"
        return trainer

    def _on_device(self, field: Field) -> Any:
        return self._data.get(
            field.key, field.array.nbytes, lambda: self.backend.place(field.array)
        )

    def _keep_on_device(self, examples: Examples) -> tuple[bool, str]:
        if self.device.replicas > 1 or self.device.accelerator == "tpu":
            return False, "Batches are streamed to the replicas."
        if examples.augment:
            return False, "Batches are augmented on the host, and streamed."
        if examples.x.array.nbytes + examples.y.array.nbytes > self._data.room:
            return False, "The data is too large to keep on the device, and is streamed."
        return True, "The data stays on the device."
