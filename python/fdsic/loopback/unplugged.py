"""An orderly end when the network to a USRP disappears.

A pulled cable takes its route with it. UHD's next send then throws inside a destructor, on any of
its threads, and C++ aborts the process. No `except` sees that; only a terminate handler does.
"""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

MESSAGE = "the USRP stopped answering (its network is unreachable); check its power and cable"
_SET_TERMINATE = "_ZSt13set_terminatePFvvE"  # std::set_terminate
_UHD_IO_ERROR = b"N3uhd8io_errorE"
_Handler = ctypes.CFUNCTYPE(None)


@contextlib.contextmanager
def exiting_if_unplugged(save: Callable[[], None]) -> Iterator[None]:
    """Call `save`, explain and exit with status 2, where UHD would abort.

    Enter it after making the top block, which installs a terminate handler of its own.
    """
    from gnuradio.gr import gr_python

    runtime = ctypes.CDLL(gr_python.__file__)  # its symbols include its C++ library's
    if not hasattr(runtime, _SET_TERMINATE):  # Windows
        yield
        return
    set_terminate = runtime[_SET_TERMINATE]
    set_terminate.restype = _Handler
    exception_type = runtime["__cxa_current_exception_type"]
    exception_type.restype = ctypes.POINTER(ctypes.c_char_p)  # a type_info: vtable, then name
    first = threading.Lock()

    def on_terminate() -> None:
        thrown = exception_type()
        if not thrown or thrown[1] != _UHD_IO_ERROR:
            previous()
        first.acquire()  # other threads that fail wait here for the exit
        try:
            save()
        finally:
            print(f"{Path(sys.argv[0]).name}: error: {MESSAGE}", file=sys.stderr, flush=True)
            os._exit(2)

    handler = _Handler(on_terminate)
    previous = set_terminate(handler)
    try:
        yield
    finally:
        set_terminate(previous)
