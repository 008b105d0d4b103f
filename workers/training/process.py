"""The training process's main loop. It runs the jobs that the supervisor sends, one at a time.

`parent` is the pipe to the supervisor. A job sends its progress through it with a `Reporter`.
"""

import gc
import queue
import traceback

from fitd.errors import FitdError
from fitd.protocol.training import Failed, Failure, HandedBack
from workers import failures
from workers.child import Parent
from workers.data.files import DownloadError, Downloads, JobFiles
from workers.data.job_data import JobData
from workers.engines.engine import Engine
from workers.messages import Downloaded, Finished, Ready, Stop, Train
from workers.training.chat.job import ChatJob
from workers.training.pretrained import create_job, with_tokenizer
from workers.training.reporter import JobFailedError, Reporter, StoppedError

_HINTS = {
    "plugin_failed": "Check the model's `args`, or fix the plugin on the workers.",
    "weights_mismatch": "Give the model that the weights were saved from, or name the layers that "
    "are to start afresh in `fresh_layers`.",
    "pretrained_mismatch": "Choose another model, or have the operator replace its files.",
    "weights_unavailable": "Let the worker reach that address, or copy the file from a machine "
    "that can into the worker's ~/.keras/models. Then retry the job.",
}


def serve(parent: Parent, engine: Engine) -> None:
    """Answer each `Train` with a `Finished`. A thread listens meanwhile, so that `Stop` arrives."""
    requests: queue.SimpleQueue[tuple[Train, Reporter]] = queue.SimpleQueue()
    current: Reporter | None = None
    downloads = Downloads(parent.send)

    def on_message(message: Train | Stop | Downloaded) -> None:
        nonlocal current
        if isinstance(message, Train):
            current = Reporter(parent.send, message.folder)
            requests.put((message, current))
        elif isinstance(message, Downloaded):
            downloads.on_reply(message)
        elif current:
            current.stop_request = message

    # The framework's objects are never freed, and scanning them for garbage would stall a job.
    gc.freeze()
    parent.listen(on_message)
    parent.send(Ready(engine.device, engine.choice))
    while True:
        request, reporter = requests.get()
        finished = run_job(request, engine, reporter, downloads)
        reporter.close()
        parent.send(finished)


def run_job(request: Train, engine: Engine, reporter: Reporter, downloads: Downloads) -> Finished:
    """Run a job, and turn any way in which it can end into a message for the supervisor."""
    files = JobFiles(request.paths, request.cache, downloads)
    try:
        if request.claim.data.chat_model:
            return ChatJob(request, engine, reporter).run()
        request = with_tokenizer(request)
        with JobData(request.claim.data, files, request.folder, reporter.ping_or_stop) as data:
            return create_job(request, data, engine, reporter).run()
    except DownloadError as error:
        return Finished(error.failed)
    except StoppedError:
        return Finished(HandedBack())
    except JobFailedError as error:
        return Finished(Failed(failure=error.failure))
    except FitdError as error:
        hint = _HINTS.get(error.code, "Correct the data, and submit the job again.")
        return Finished(Failed(failure=Failure(code=error.code, message=error.detail, hint=hint)))
    except Exception as error:
        reporter.log(traceback.format_exc().rstrip())
        return Finished(_classify_error(error, request, engine), reusable=False)


def _classify_error(error: Exception, request: Train, engine: Engine) -> Failed:
    if isinstance(error, MemoryError) or engine.backend.is_out_of_memory(error):
        return failures.out_of_memory(request.claim)
    if failures.is_disk_full(error):
        return failures.disk_full("worker")
    return failures.unexpected(error, retry=engine.backend.is_device_lost(error))
