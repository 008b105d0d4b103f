"""The inference process. It starts on demand, with any accelerator hidden from it."""

import traceback
from functools import partial

from fitd import bundle
from fitd.errors import FitdError
from fitd.protocol import Failure
from workers import failures
from workers.child import Parent
from workers.engines import start_engine
from workers.engines.interface import EngineOptions
from workers.messages import Infer, Loaded, Started


def main() -> None:
    parent = Parent()
    engine = start_engine(EngineOptions(accelerator="cpu", backend=parent.receive()))
    # This imports Keras, which must wait until the engine has set up its environment.
    from workers.inference.answers import Oracle

    oracle = Oracle(engine)
    parent.send(Started())
    while True:
        order: Infer = parent.receive()
        try:
            file = order.inference.bundle
            oracle._bundles.get(file.sha256, file.bytes, partial(bundle.load, order.paths[file]))
            parent.send(Loaded())
            order.answer.write_bytes(oracle.answer(order))
        except FitdError as error:
            pointer = next(iter(error.faults), "")
            parent.send(Failure(code="invalid", message=error.detail, hint=pointer))
        except Exception as error:
            traceback.print_exc()
            parent.send(failures.unexpected(error, retry=False).failure)
        else:
            parent.send(None)


if __name__ == "__main__":
    main()
