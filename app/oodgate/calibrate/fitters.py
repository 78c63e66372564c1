"""Threads for fits that do not depend on each other."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

_MOST = 4  # each holds a fit's arrays, of about 150 MiB


@contextmanager
def fitters(threads: int) -> Iterator[Executor]:
    """Each has one core. A fit's steps are so small that sharing them out is slower."""
    pool = ThreadPoolExecutor(min(threads, _MOST), "oodgate-fit")
    with threadpool_limits(1, "blas"):
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
