"""The training process. It takes the accelerator once, and keeps it from job to job."""

from fitd.errors import FitdError
from workers.child import Parent
from workers.engines import start_engine
from workers.messages import Unusable


def main() -> None:
    parent = Parent()
    try:
        engine = start_engine(parent.receive())
    except FitdError as error:
        parent.send(Unusable(error.detail))
        return
    # This imports Keras, which must wait until the engine has set up its environment.
    from workers.training.process import serve

    serve(parent, engine)


if __name__ == "__main__":
    main()
