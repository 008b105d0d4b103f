"""A job's scores under OpenAI's names, and counted in steps where fitd counts epochs."""

import csv
import io
import math
from typing import NamedTuple

from pydantic import BaseModel

from fitd.protocol.training import Scores
from service.db.database import Row, Transaction
from service.jobs import queue, records


class StepMetrics(BaseModel):
    """The scores of the epoch that ends at `step`. Validation always covers the whole file."""

    step: int
    train_loss: float | None
    train_mean_token_accuracy: float | None
    valid_loss: float | None
    valid_mean_token_accuracy: float | None
    full_valid_loss: float | None
    full_valid_mean_token_accuracy: float | None


class EpochSize(NamedTuple):
    """How much a job trains on in one epoch."""

    rows_per_step: int
    steps: int
    tokens: int


def measure_epoch(tx: Transaction, job: Row) -> EpochSize:
    spec, plan = queue.load_spec(job), queue.load_plan(tx, job.id)
    assert plan.preprocessing.chat
    rows, tokens = plan.parts["train"].rows, plan.preprocessing.chat.counts["train"].tokens
    batch_size = (job.device or {}).get("batch_size") or spec.batch_size
    rows_per_step = (batch_size or spec.batch_size_per_replica or 1) * spec.gradient_accumulation
    steps = math.ceil(rows / rows_per_step)
    if spec.steps_per_epoch:
        steps, tokens = spec.steps_per_epoch, tokens * spec.steps_per_epoch // steps
    return EpochSize(rows_per_step, steps, tokens)


def to_metrics(step: int, scores: Scores) -> StepMetrics:
    return StepMetrics(
        step=step,
        train_loss=scores.get("loss"),
        train_mean_token_accuracy=scores.get("accuracy"),
        valid_loss=scores.get("val_loss"),
        valid_mean_token_accuracy=scores.get("val_accuracy"),
        full_valid_loss=scores.get("val_loss"),
        full_valid_mean_token_accuracy=scores.get("val_accuracy"),
    )


def to_csv(tx: Transaction, job: Row) -> bytes:
    """Return the content of a job's result file, which has a row for each epoch."""
    steps, out = measure_epoch(tx, job).steps, io.StringIO()
    writer = csv.writer(out)
    writer.writerow(
        ["step", "train_loss", "train_accuracy", "valid_loss", "valid_mean_token_accuracy"]
    )
    for row in records.list_epochs(tx, job.id, None, 0).data:
        scores = map(row.metrics.get, ("loss", "accuracy", "val_loss", "val_accuracy"))
        writer.writerow([row.epoch * steps, *scores])
    return out.getvalue().encode()
