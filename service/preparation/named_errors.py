"""Makes an error say which of a model's named inputs or outputs it is about.

The code that checks one output is written as if the job had only that one, and so points at
`/data/target` or `/loss`. These functions point such errors at the entries of the spec's maps.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from fitd.errors import InvalidInputError, pointer_to
from fitd.spec.data import Data


def about_input(data: Data, name: str) -> AbstractContextManager[None]:
    if not data.inputs:
        return nullcontext()
    return _restate(f"Input {name!r}", {"/data/features": pointer_to("data", "inputs", name)})


def about_output(data: Data, name: str, *maps: str) -> AbstractContextManager[None]:
    """`maps` are the pointers of the spec's other fields that are maps by output."""
    if not data.outputs:
        return nullcontext()
    own = [f"/data/{f}" for f in ("task", "positive_class") if isinstance(getattr(data, f), dict)]
    moved = {pointer: pointer + pointer_to(name) for pointer in (*own, *maps)}
    moved["/data/target"] = pointer_to("data", "outputs", name)
    return _restate(f"Output {name!r}", moved)


@contextmanager
def _restate(subject: str, moved: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        pointer = next(iter(error.faults), None)
        for old, new in moved.items():
            if pointer and f"{pointer}/".startswith(f"{old}/"):
                pointer = new + pointer.removeprefix(old)
                break
        detail = f"{subject}: {error.detail}"
        raise InvalidInputError(detail, code=error.code, pointer=pointer) from None
