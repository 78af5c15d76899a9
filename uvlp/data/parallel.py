"""An ordered map over every core, for work that lets go of the GIL, as Pillow's does."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
AHEAD_A_CORE = 8


def in_order(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[tuple[Item, Future[Result]], None, None]:
    """Each item with the future of its result. `items` is read in the calling thread."""
    cores = len(os.sched_getaffinity(0))
    pending: deque[tuple[Item, Future[Result]]] = deque()
    pool = ThreadPoolExecutor(cores + 1)  # or a core idles whenever its thread waits for the GIL
    try:
        for item in items:
            pending.append((item, pool.submit(function, item)))
            if len(pending) > AHEAD_A_CORE * cores:
                yield pending.popleft()
        yield from pending
    except BaseException:
        pool.shutdown(cancel_futures=True)
        raise
    pool.shutdown()
