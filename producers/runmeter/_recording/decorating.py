"""Run each call of a function inside a fresh context manager."""

import functools
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from runmeter._process import context
from runmeter._process.patches import drop_own_frames

F = TypeVar("F", bound=Callable[..., Any])


def run_within(make: Callable[[], AbstractContextManager[Any]], function: F) -> F:
    """The block lasts as long as the work does: until a coroutine or a generator has finished."""
    import inspect  # slow to load, and a job may decorate nothing

    def plain(*args: Any, **kwargs: Any) -> Any:
        with make():
            try:
                return function(*args, **kwargs)
            except BaseException as error:
                drop_own_frames(error)
                raise

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with make():
            try:
                return await function(*args, **kwargs)
            except BaseException as error:
                drop_own_frames(error)
                raise

    def generator(*args: Any, **kwargs: Any) -> Any:
        with _Turns() as turns, make():
            items = function(*args, **kwargs)
            try:
                turns.pass_on(items.send(None))
                while True:
                    try:
                        turns.pass_on((yield turns.take()))
                        resume = items.send
                    except BaseException as thrown:
                        turns.pass_on(thrown)
                        resume = items.throw
                    turns.pass_on(resume(turns.take()))
            except StopIteration as end:
                return end.value
            except BaseException as error:
                drop_own_frames(error)
                raise

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        with _Turns() as turns, make():
            items = function(*args, **kwargs)
            try:
                turns.pass_on(await _begin_unseen(items))
                while True:
                    try:
                        turns.pass_on((yield turns.take()))
                        resume = items.asend
                    except BaseException as thrown:
                        turns.pass_on(thrown)
                        resume = items.athrow
                    turns.pass_on(await resume(turns.take()))
            except StopAsyncIteration:
                return
            except BaseException as error:
                drop_own_frames(error)
                raise

    kinds: dict[Callable[[Any], bool], Callable[..., Any]] = {
        inspect.iscoroutinefunction: coroutine,
        inspect.isgeneratorfunction: generator,
        inspect.isasyncgenfunction: async_generator,
    }
    wrapper = next((wrapper for is_kind, wrapper in kinds.items() if is_kind(function)), plain)
    return cast(F, functools.wraps(function)(wrapper))


class _Turns:
    """Gives a generator and its caller a current step each, though they share one context."""

    def __enter__(self) -> "_Turns":
        self._waiting = context.entered.get()
        self._passed: list[Any] = []
        return self

    def pass_on(self, value: object) -> None:
        """End this side's turn, with a value or an exception for the other."""
        resumed, self._waiting = self._waiting, context.entered.get()
        context.entered.set(resumed)
        self._passed.append(value)

    def take(self) -> Any:
        """What was passed on. Nothing here keeps it alive, as a variable would."""
        return self._passed.pop()

    def __exit__(self, *_: object) -> None:
        context.entered.set(self._waiting)


def _begin_unseen(items: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Keep the event loop from learning of `items`: it would close both that and the wrapper, at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return items.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
