"""Ordered maps over every core, which read their items only a bounded way ahead."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
AHEAD_A_CORE = 8
MAX_PROCESSES = 16  # more would only wait for the one process that writes


def _submitted(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Generator[tuple[Item, Future[Result]], None, None]:
    """`Executor.map` would read all the items before it gave a result."""
    pending: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            pending.append((item, pool.submit(function, item)))
            if len(pending) > ahead:
                yield pending.popleft()
        yield from pending
    except BaseException:
        pool.shutdown(cancel_futures=True)
        raise
    pool.shutdown()


def in_order(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[tuple[Item, Future[Result]], None, None]:
    """Each item with the future of its result, for work that lets go of the GIL, as Pillow's does.

    `items` is read in the calling thread.
    """
    cores = len(os.sched_getaffinity(0))
    pool = ThreadPoolExecutor(cores + 1)  # or a core idles whenever its thread waits for the GIL
    return _submitted(pool, function, items, AHEAD_A_CORE * cores)


def _follow_parent() -> None:
    """The parent answers Ctrl-C. If it is killed, no worker may stay behind with its lock."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def leave_with_it() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=leave_with_it, daemon=True).start()


def map_in_processes(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """For parsing, which holds the GIL."""
    workers = min(len(os.sched_getaffinity(0)), MAX_PROCESSES)
    if workers == 1:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _follow_parent)
    with closing(_submitted(pool, function, items, 2 * workers)) as submitted:
        yield from (future.result() for _, future in submitted)
