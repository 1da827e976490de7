"""Keeps a Python block alive for as long as a flowgraph may call it, and no longer.

GNU Radio owns only a Python block's C++ half, and crashes if the other is collected first.
"""

import contextlib
from typing import Any

from gnuradio import gr

from .extension import outlive_usrp_sinks, owners

_orphans: dict[int, "KeptWhileConnected"] = {}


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
            _orphans[id(self)] = self
            _release_orphans()


class SinkSubscriber(KeptWhileConnected):
    """A mix-in for blocks that take a USRP sink's `async_msgs`, which come after the stop too."""

    def start(self: Any) -> bool:
        # The sink then needs only the C++ half. The other may own the sink, and must be let go.
        self._own_references += outlive_usrp_sinks(self.to_basic_block())
        return True


class HierBlock(KeptWhileConnected, gr.hier_block2):
    """A hierarchical block of complex streams, which can be freed though it has message ports.

    Each of those ports makes the block own itself, and with it its parts' buffers. Linux allows
    only a few thousand such buffers, over all processes.
    """

    def __init__(self, name: str, inputs: int, outputs: int) -> None:
        signatures = (gr.io_signature(n, n, gr.sizeof_gr_complex) for n in (inputs, outputs))
        gr.hier_block2.__init__(self, name, *signatures)
        self._inlets: list[tuple[str, Any, str]] = []
        self._outlets: list[tuple[Any, str]] = []

    def _message_in(self, name: str, block: Any, port: str | None = None) -> None:
        self.message_port_register_hier_in(name)
        self.msg_connect(self, name, block, port or name)
        self._inlets.append((name, block, port or name))

    def _message_out(self, name: str, block: Any) -> None:
        self.message_port_register_hier_out(name)
        self.msg_connect(block, name, self, name)
        self._outlets.append((block, name))

    def _release(self) -> None:
        edges = [(self, *inlet) for inlet in self._inlets]
        edges += [(block, name, self, name) for block, name in self._outlets]
        for edge in edges:
            with contextlib.suppress(RuntimeError):  # raised after the edge has been removed
                self.msg_disconnect(*edge)
        self.disconnect_all()  # which leaves message edges alone


def _release_orphans() -> None:
    # The garbage collector or another thread may call this again at any point.
    for key, block in _orphans.copy().items():
        if block._owners() <= block._own_references and _orphans.pop(key, None) is not None:
            block._release()
