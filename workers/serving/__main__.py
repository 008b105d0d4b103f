"""The worker's online process, which holds models on the CPU and answers small predictions."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fitd.protocol.training import Failure
from workers import failures
from workers.child import Parent
from workers.engines.devices.options import EngineOptions
from workers.engines.startup import start_engine
from workers.messages import Abandon, Generated, Load, Predict, Reply, Unload
from workers.serving.batching import Request
from workers.serving.loading import Scheduler, load_predictor, start_scheduler


def main() -> None:
    parent = Parent()
    start_engine(EngineOptions(accelerator="cpu", backend=parent.receive()))
    gc.freeze()  # Otherwise each full collection stops every thread to walk all imported objects.
    serve(parent)


def serve(parent: Parent) -> None:
    schedulers, requests = dict[str, Scheduler](), dict[int, Request]()
    loader = ThreadPoolExecutor(1)  # The other models go on answering while one is loaded.

    def reply(number: int, outcome: bytes | Failure) -> None:
        requests.pop(number, None)
        parent.send(Reply(number, outcome))

    def load(message: Load) -> None:
        try:
            scheduler = start_scheduler(load_predictor(message.path, message.scratch))
        except Exception as error:
            reply(message.number, failures.from_inference_error(error))
        else:
            schedulers[message.sha256] = scheduler
            reply(message.number, b"")

    while True:
        match message := parent.receive():
            case Predict(number, sha256, body, options, max_values):
                callbacks = partial(reply, number), partial(_send_text, parent, number)
                requests[number] = Request(body, options, max_values, *callbacks)
                schedulers[sha256].submit(requests[number])
            case Abandon(number) if request := requests.get(number):
                request.cancelled.set()
            case Load():
                loader.submit(load, message)
            case Unload(sha256):
                schedulers.pop(sha256).close()


def _send_text(parent: Parent, number: int, text: str) -> None:
    parent.send(Generated(number, text))


if __name__ == "__main__":
    main()
