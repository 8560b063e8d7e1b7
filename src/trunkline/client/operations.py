"""An operation is written once, as a generator of requests. A client runs it or awaits it."""

from collections.abc import Callable, Coroutine
from functools import wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from trunkline.client.requests import Steps
from trunkline.client.transport import Awaiting, Blocking

P = ParamSpec("P")
T = TypeVar("T")


class operation(Generic[P, T]):
    """A method that returns `T` on a blocking client, and a coroutine of `T` on an awaiting one."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        @wraps(steps)
        def blocking(client: Blocking, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return client._run(steps(client, *args, **kwargs))

        @wraps(steps)
        async def awaiting(client: Awaiting, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await client._run(steps(client, *args, **kwargs))

        self._blocking, self._awaiting = blocking, awaiting
        self.__doc__ = steps.__doc__

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, T]: ...

    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...

    def __get__(self, client: Blocking | Awaiting | None, owner: type) -> object:
        if client is None:
            return self
        return MethodType(
            self._blocking if isinstance(client, Blocking) else self._awaiting, client
        )
