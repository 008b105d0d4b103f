"""An engine in a process of its own, as a worker would start it, that does what it is asked."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from fitd.errors import UnavailableError
from workers.child import Child, ChildDiedError
from workers.engines.engine import Engine
from workers.engines.interface import EngineOptions
from workers.messages import Ready, Unusable

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class Probe:
    def __init__(self, options: EngineOptions) -> None:
        self._child = Child("workers.doctor")
        ready: Ready = self._exchange(options)
        self.device, self.choice = ready.device, ready.choice

    def ask(
        self,
        task: Callable[Concatenate[Engine, Arguments], Answer],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Answer:
        """Raises UnavailableError if the task does, in any way."""
        answer: Answer = self._exchange((task, args, kwargs))
        return answer

    def close(self) -> None:
        self._child.kill()

    def _exchange(self, message: object) -> Any:
        self._child.send(message)
        try:
            answer = self._child.receive()
        except ChildDiedError as death:
            raise UnavailableError(f"The backend crashed: {death}. See its output above.") from None
        if isinstance(answer, Unusable):
            raise UnavailableError(answer.reason)
        return answer
