"""Runs tasks in other processes, a few at a time, and survives the loss of one."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from itertools import islice
from typing import TypeVar

from tb_opgraph.model.errors import LogError

Result = TypeVar("Result")
Task = Callable[[], Result]

# Each process holds a whole rank's events.
_MAX_PROCESSES = 16
# Results wait in this process until their turn, so only so many are under way for each worker.
_AHEAD = 4
_CONNECT_SECONDS = 10
# No matrix is multiplied. glibc keeps what one rank freed, or each would fault its pages in anew.
_OF_A_WORKER = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


def results_of(
    tasks: Sequence[Task[Result]], scheduler: str | None, *, in_pool: bool
) -> Iterator[Result | None]:
    """In order. None for a task that took its process down with it."""
    if scheduler is not None:
        return _on_dask(tasks, scheduler)
    return _in_pool(tasks) if in_pool else (task() for task in tasks)


def _in_order(
    tasks: Sequence[Task[Result]], submit: Callable[[Task[Result]], "Future[Result]"], workers: int
) -> Iterator["Future[Result]"]:
    submitted = map(submit, tasks)
    running = deque(islice(submitted, _AHEAD * workers))
    while running:
        yield running.popleft()
        running.extend(islice(submitted, 1))


def _in_pool(tasks: Sequence[Task[Result]]) -> Iterator[Result | None]:
    # Python's own pool would fork a server's threads, or run the user's script again.
    import loky

    done, is_suspect = 0, False
    while done < len(tasks):
        # A lost process breaks the whole pool. The task that was due then runs alone, to tell.
        batch = tasks[done : done + 1] if is_suspect else tasks[done:]
        workers = min(loky.cpu_count(), _MAX_PROCESSES, len(batch))
        pool = loky.ProcessPoolExecutor(workers, env=_OF_A_WORKER)
        try:
            for future in _in_order(batch, pool.submit, workers):
                yield future.result()
                done += 1
            is_suspect = False
        except BrokenExecutor:
            if is_suspect:
                yield None
                done += 1
            is_suspect = not is_suspect
        finally:
            pool.shutdown(kill_workers=done < len(tasks))


def _on_dask(tasks: Sequence[Task[Result]], address: str) -> Iterator[Result | None]:
    try:
        import distributed
    except ImportError:
        raise LogError('--scheduler needs Dask. In the clone: pip install ".[dask]"') from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LogError(f"No Dask scheduler answers at {address}: {error}") from None
    with contextlib.closing(client):
        workers = max(sum(client.nthreads().values()), 1)
        for future in _in_order(tasks, lambda task: client.submit(task, pure=False), workers):
            try:
                yield future.result()
            except distributed.KilledWorker:
                yield None
