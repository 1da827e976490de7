"""The windows that wait for the model."""

import threading
from collections import deque

from fdsic_core.answers import Fields

# subtract waits for a filter within this many samples, unless a live radio forces it on.
# So results on files never depend on the model's speed.
STALE_SAMPLES = 1 << 24


class Backlog:
    """A queue for two threads, which keeps only the newest windows once the stream has moved on."""

    def __init__(self) -> None:
        self._windows: deque[Fields] = deque()
        self._changed = threading.Condition()
        self._busy = self._closed = False

    def put(self, window: Fields) -> list[Fields]:
        """Returns the windows that it displaces."""
        with self._changed:
            self._windows.append(window)
            self._changed.notify_all()
            now, due = window.get("start"), self._windows[0].get("due")
            if not (isinstance(now, int) and isinstance(due, int) and now - due > STALE_SAMPLES):
                return []
            # One of each kind, since an interval with no remote signal teaches what no other can.
            newest = {bool(w.get("automatic")): k for k, w in enumerate(self._windows)}.values()
            windows = list(self._windows)
            self._windows = deque(windows[k] for k in sorted(newest))
            return [w for k, w in enumerate(windows) if k not in newest]

    def take(self) -> Fields | None:
        """The next window, or None once closed. Asking says that the last one is answered."""
        with self._changed:
            self._busy = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._windows or self._closed)
            self._busy = not self._closed
            return None if self._closed else self._windows.popleft()

    def wait_until_answered(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or not (self._windows or self._busy))

    def set_closed(self, closed: bool) -> None:
        """The windows stay, since subtract still waits for them after unlock()."""
        with self._changed:
            self._closed = closed
            self._changed.notify_all()
