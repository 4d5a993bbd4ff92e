"""Run each call of a function inside a fresh context manager."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, aclosing
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def run_within(make: Callable[[], AbstractContextManager[Any]], function: F) -> F:
    """The block lasts as long as the work does: until a coroutine or a generator has finished."""
    import inspect

    def plain(*args: Any, **kwargs: Any) -> Any:
        with make():
            return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with make():
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        with make():
            return (yield from function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        with make():
            async with aclosing(function(*args, **kwargs)) as items:
                async for item in items:
                    yield item

    kinds: dict[Callable[[Any], bool], Callable[..., Any]] = {
        inspect.iscoroutinefunction: coroutine,
        inspect.isgeneratorfunction: generator,
        inspect.isasyncgenfunction: async_generator,
    }
    wrapper = next((wrapper for is_kind, wrapper in kinds.items() if is_kind(function)), plain)
    return cast(F, functools.wraps(function)(wrapper))
