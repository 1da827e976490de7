"""What every command does at the terminal: one-line errors, and a stdout that stays clean."""

import contextlib
import json
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fdsic_core.errors import BlockError, InputError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def tune_allocator() -> None:
    """For programs only: a library leaves the allocator alone."""
    # glibc maps and unmaps each large array, and the page faults slow a calibration. Freeing one
    # block this big makes it keep smaller ones on its heap.
    bytes(24 << 20)


def run_command(program: str, command: Callable[[], int]) -> int:
    """Run `command` and give its exit status. What the user can fix is one line, status 2."""
    tune_allocator()
    # `kill` and a closed terminal unwind like Ctrl-C, so that partial files are removed.
    unwinding = handling_signals(signal.default_int_handler, (signal.SIGTERM, signal.SIGHUP))
    try:
        with _reserved_stdout(), unwinding:
            return command()
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):  # the terminal may be gone
            say(f"{program}: interrupted")
        return 130
    except BrokenPipeError:
        return 141
    except MemoryError:
        message = "out of memory"
    except ImportError as error:
        message = str(error)
    except (InputError, BlockError, OSError) as error:
        message = describe(error)
    say(f"{program}: error: {message}")
    return 2


def say(text: str) -> None:
    """On stderr, since stdout is for the result."""
    print(text, file=sys.stderr)


def describe(error: Exception) -> str:
    """An exception as a user would want to read it."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def as_json(report: dict[str, Any]) -> str:
    """One valid JSON object. NaN and infinities, which JSON lacks, become null."""
    return json.dumps(_plain(report), allow_nan=False)


def print_json(report: dict[str, Any]) -> None:
    print(as_json(report))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy arrays and scalars
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextlib.contextmanager
def _reserved_stdout() -> Iterator[None]:
    """Keep stdout for Python's `print`: GNU Radio and UHD log to it from C++, and get stderr."""
    stdout = sys.__stdout__
    if stdout is None or sys.stdout is not stdout:
        yield
        return
    stdout.flush()
    with open(os.dup(1), "w", buffering=1, encoding=stdout.encoding, errors="replace") as real:
        os.dup2(2, 1)
        try:
            with contextlib.redirect_stdout(real):
                yield
        finally:
            os.dup2(real.fileno(), 1)


@contextlib.contextmanager
def handling_signals(
    handler: Callable[[int, Any], object], numbers: Sequence[int] = STOP_SIGNALS
) -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays so. SIGINT is always handled."""
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                    restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
