"""Find the few items that make a whole batch fail."""

from collections.abc import Callable, Iterator


def isolate(
    count: int,
    attempt: Callable[[slice], object],
    blames_an_item: Callable[[BaseException], bool],
    check: Callable[[], object] = lambda: None,
) -> Iterator[tuple[int, BaseException]]:
    """Get all of `count` items through `attempt` that can be, and yield the index and error of the others.

    A slice that raises is halved, so `attempt` must be safe to repeat. An item is blamed only if it fails
    alone twice, and `check`, which raises during an outage, passes in between. An outage is raised.
    """

    def failure(start: int, stop: int) -> BaseException | None:
        try:
            attempt(slice(start, stop))
        except BaseException as error:
            if not blames_an_item(error):
                raise
            return error
        return None

    pending = [(0, count)] if count else []
    while pending:
        start, stop = pending.pop()
        if failure(start, stop) is None:
            continue
        if stop - start > 1:
            middle = (start + stop) // 2
            pending += [(middle, stop), (start, middle)]
            continue
        check()
        if (error := failure(start, stop)) is not None:
            yield start, error
