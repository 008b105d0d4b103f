"""The errors that a worker can meet, and the failure and remedy that a user sees for each."""

import errno
import logging
import re
import signal

from fitd.errors import DiskFullError, FitdError, TooLargeError
from fitd.memory import OUT_OF_MEMORY
from fitd.protocol.training import Claim, Failed, Failure

log = logging.getLogger(__name__)


class LeaseLostError(Exception):
    """The work is no longer this worker's: it was cancelled, has ended, or went to another."""


class RefusedError(Exception):
    """The service refuses a request, and sending it again would not help."""


class ServiceError(RefusedError):
    """The service is up, but answers one request with a 500 every time."""


class DamagedFileError(Exception):
    """The service's copy of a file is missing, or does not match its hash."""


class ModelFileError(Exception):
    """The service cannot get a pretrained model's file. `detail` has the cause and the remedy."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code, self.detail = code, detail


def out_of_memory(claim: Claim) -> Failed:
    if claim.data.chat_model:  # Its batches are already split into pieces that should fit.
        remedy = "Shorten the longest conversations" if claim.spec.model.lora else "Use LoRA"
        hint = f"{remedy}, raise `gradient_accumulation`, or choose a smaller model."
        return _failed("out_of_memory", "The worker ran out of memory.", hint)
    smaller = claim.batch_size // 4
    hint = f'Try "batch_size": {smaller}, or a smaller model.' if smaller else "Shrink the model."
    message = f"The worker ran out of memory at a batch size of {claim.batch_size}."
    return _failed("out_of_memory", message, hint)


def disk_full(owner: str) -> Failed:
    """Return the failure for a full disk, whose `owner` is "worker" or "service"."""
    flag = "--cache-dir" if owner == "worker" else "--data-dir"
    hint = f"Free some space under its {flag}, then retry the job."
    return _failed("disk_full", f"The {owner}'s disk is full.", hint)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def crashed(exit_code: int, process: str = "training") -> Failed:
    cause = signal.Signals(-exit_code).name if exit_code < 0 else f"exit code {exit_code}"
    hint = "See the worker's own output. A smaller batch_size helps if memory was short."
    return _failed("worker_lost", f"The {process} process died ({cause}).", hint, retry=True)


def stalled(seconds: float) -> Failed:
    hint = (
        "If one step or its compilation really takes that long, lower batch_size, or raise "
        "the worker's --stall-seconds."
    )
    return _failed("stalled", f"Training made no progress for {seconds:g} s.", hint, retry=True)


def from_supervisor_error(error: Exception) -> Failed:
    """Return the failure for any error that the supervisor meets during a job or an inference."""
    match error:
        case DamagedFileError():
            hint = "Upload the dataset again, or restore the service's files from a backup."
            return _failed("data_damaged", str(error), hint)
        case ModelFileError():
            cause, _, remedy = error.detail.partition(". ")
            return _failed(error.code, f"{cause}.", remedy, retry=error.code == "hub_unavailable")
        case DiskFullError():
            return disk_full("service")
        case ServiceError():
            hint = "Find the cause in the log of the service or of its proxy. Then retry the job."
            return _failed("service_error", str(error), hint)
        case RefusedError():
            message = f"The service refused what the worker sent: {error}"
            hint = "Check the limits of the service and of its proxy, if any. Then retry the job."
            return _failed("delivery_refused", message, hint)
        case OSError() if is_disk_full(error):
            return disk_full("worker")
    log.error("The supervisor met an unexpected error", exc_info=error, extra={"action": "error"})
    return unexpected(error, retry=True, logged_in="The worker's own output")


def from_inference_error(error: BaseException) -> Failure:
    """Return the failure for an error in loading a model, or in running it."""
    if isinstance(error, TooLargeError):
        return Failure(code="too_large", message=error.detail, hint="")
    if isinstance(error, FitdError) and error.code == OUT_OF_MEMORY:
        return Failure(code=error.code, message=error.detail, hint="")
    if isinstance(error, FitdError):
        return Failure(code="invalid", message=error.detail, hint=next(iter(error.faults), ""))
    log.error("A model met an unexpected error", exc_info=error, extra={"action": "error"})
    return unexpected(error, retry=False).failure


def unexpected(error: BaseException, *, retry: bool, logged_in: str = "The job's log") -> Failed:
    """Return the failure for an error with no known remedy, which points to its traceback."""
    message = f"The worker met an unexpected error: {summarize(error)[-500:]}"
    hint = f"{logged_in} has the traceback."
    return _failed("worker_lost" if retry else "training_error", message, hint, retry=retry)


def summarize(error: BaseException) -> str:
    """Return an error's text on one line, with each of the worker's paths cut to its last part."""
    return re.sub(r"(?<![\w:/.])(/[\w.@+-]+)+/", "", " ".join(str(error).split())) or "no message"


def _failed(code: str, message: str, hint: str, *, retry: bool = False) -> Failed:
    """Build a failed ending. With `retry`, the service queues the job for another attempt."""
    return Failed(failure=Failure(code=code, message=message, hint=hint), retry=retry)
