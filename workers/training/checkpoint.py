"""Everything that a job needs to continue exactly where it stopped, and its file format.

A checkpoint is an .npz file with these entries:

    position            `TrainerState`, as JSON
    curve               the `EpochLogs` of each finished epoch, as JSON
    tally               the metric state of the unfinished epoch
    weights/PATH        each weight but a backbone's frozen ones, named as in `variable_paths`
    optimizer/PATH      each of the optimizer's variables
    best/PATH           each weight of the best epoch so far, if the job keeps those

With `folds`, each variable has the members on its first axis, and `tally` may have too.

Version 1 numbered the variables in Keras's order instead: `weights_0`, `optimizer_0`, `best_0`.
No random state is stored, since row order and dropout follow from the seed and the step.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, TypeAdapter

from fitd.protocol.training import Scores
from workers.data.dataset import Array
from workers.training.schedules import BestScore, PlateauState


class EpochLogs(NamedTuple):
    """The scores of a finished epoch."""

    time: float
    scores: Scores
    learning_rate: float


_HISTORY = TypeAdapter(list[EpochLogs])


class TrainerState(BaseModel):
    """How far training has come. The fields' names are part of the file format."""

    version: Literal[1, 2] = 2
    step: int = 0
    """The number of finished steps, over all epochs."""
    epoch: int = 0
    """The number of finished epochs."""
    epoch_seconds: float = 0
    """The time spent on the steps of the unfinished epoch."""
    decay: PlateauState = PlateauState()
    record: BestScore = BestScore()
    """The best value of the monitored metric."""
    best_epoch: int = 0
    initial_metrics: Scores = {}
    """For fine-tuning, the validation metrics of the weights that it started from."""
    member_records: list[BestScore] = []
    """If each member of a job with folds keeps its own best epoch: its lowest loss on its fold."""
    latest: float | None = None
    """The monitored metric in the last finished epoch."""
    stop_reason: Literal["epochs", "early_stopping", "max_seconds"] | None = None
    conditions: dict[str, str] = {}
    """`Engine.numerics`. With other values a resumed job is correct, but not bit-identical."""


@dataclass
class Checkpoint:
    state: TrainerState
    metric_state: Array
    weights: dict[str, Array]
    optimizer: dict[str, Array] = field(default_factory=dict)
    """Empty before the first step."""
    best: dict[str, Array] = field(default_factory=dict)
    history: list[EpochLogs] = field(default_factory=list)

    def write(self, file: Path) -> None:
        groups = {"weights": self.weights, "optimizer": self.optimizer, "best": self.best}
        arrays = {f"{g}/{path}": v for g, values in groups.items() for path, v in values.items()}
        state = np.frombuffer(self.state.model_dump_json().encode(), np.uint8)
        history = np.frombuffer(_HISTORY.dump_json(self.history), np.uint8)
        with file.open("wb") as out:
            np.savez(out, position=state, curve=history, tally=self.metric_state, **arrays)  # type: ignore[arg-type]

    @classmethod
    def read(
        cls, file: Path, weight_paths: Collection[str], optimizer_paths: Collection[str]
    ) -> Self:
        """Read a checkpoint of any version, for variables with these paths in Keras's order."""
        with np.load(file, allow_pickle=False) as stored:
            state = TrainerState.model_validate_json(stored["position"].tobytes())

            def read_group(group: str, paths: Iterable[str]) -> dict[str, Array]:
                if not any(name.startswith(group) for name in stored.files):
                    return {}
                if state.version == 1:
                    return {path: stored[f"{group}_{index}"] for index, path in enumerate(paths)}
                return {path: stored[f"{group}/{path}"] for path in paths}

            return cls(
                state.model_copy(update={"version": 2}),
                stored["tally"],
                read_group("weights", weight_paths),
                read_group("optimizer", optimizer_paths),
                read_group("best", weight_paths),
                _HISTORY.validate_json(stored["curve"].tobytes()),
            )
