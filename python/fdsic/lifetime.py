"""Keeps a Python block alive for as long as a flowgraph may call it, and no longer.

GNU Radio owns only a Python block's C++ half, and crashes if the other is collected first.
"""

from typing import Any

from .extension import owners

_orphans: list["KeptWhileConnected"] = []


class KeptWhileConnected:
    """A mix-in for blocks. Call `_constructed` at the end of `__init__`."""

    _own_references = 0

    def _constructed(self) -> None:
        self._own_references = self._owners()
        _release_orphans()

    def _owners(self: Any) -> int:
        return owners(self.to_basic_block())

    def _release(self) -> None:
        """Called once nothing can use the block any more."""

    def __del__(self) -> None:
        if self._own_references and _orphans is not None:  # None as the interpreter exits
            _orphans.append(self)
            _release_orphans()


def _release_orphans() -> None:
    for block in _orphans.copy():
        if block in _orphans and block._owners() <= block._own_references:
            _orphans.remove(block)
            block._release()
