"""Keeps BLAS to one thread while a model runs.

More would spin on the radio's cores, and make the result depend on their number.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_held = contextlib.ExitStack()
_users = 0


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Most libraries have one limit for the process: the first user sets it, the last lifts it."""
    global _users
    with _lock:
        if not _users:
            _held.enter_context(_limit_held_by_a_thread())
        _users += 1
    try:
        with _limit():  # for the libraries that have one for each thread
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _held.close()


@functools.cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def _limit() -> contextlib.AbstractContextManager[object]:
    return _pools().limit(limits=1, user_api="blas")


@contextlib.contextmanager
def _limit_held_by_a_thread() -> Iterator[None]:
    """threadpoolctl lets only the thread that set a limit lift it."""
    applied, released = threading.Event(), threading.Event()

    def hold() -> None:
        try:
            with _limit():
                applied.set()
                released.wait()
        finally:
            applied.set()

    holder = threading.Thread(target=hold, name="blas_limit", daemon=True)
    holder.start()
    applied.wait()
    try:
        yield
    finally:
        released.set()
        holder.join()
