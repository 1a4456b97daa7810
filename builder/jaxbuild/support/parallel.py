"""Doing slow things side by side, in a way that Ctrl-C can stop."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], items: Iterable[T], threads: int = 8) -> list[R]:
    """`map` on threads. After an error or Ctrl-C it starts no more, and does not wait.

    They are daemons, unlike an executor's, so one that a server has stalled cannot delay the exit.
    """
    jobs = [(item, Future[R]()) for item in items]
    if len(jobs) == 1:
        return [work(jobs[0][0])]
    waiting = iter(jobs)

    def serve() -> None:
        for item, future in waiting:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(item))
                except BaseException as error:
                    future.set_exception(error)

    try:
        for _ in jobs[:threads]:
            threading.Thread(target=serve, daemon=True).start()
        return [future.result() for _, future in jobs]
    finally:
        for _, future in jobs:
            future.cancel()


@contextmanager
def ahead_of_time(
    work: Callable[[T, threading.Event], object], threads: int
) -> Iterator[Callable[[T], object]]:
    """Yield a function that starts `work` on an item. The end of the block waits for them all.

    It is for work that fills a cache. Its errors are dropped, since the step that needs the
    result meets them again. After an error in the block or Ctrl-C, `work` must obey the event.
    """
    stop = threading.Event()
    pool = ThreadPoolExecutor(threads)
    try:
        yield lambda item: pool.submit(work, item, stop)
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        stop.set()
        pool.shutdown()
