"""The device's UDP ports on loopback."""

import contextlib
import select
import socket
from collections.abc import Iterator
from pathlib import Path

from .isolation import Unavailable, require_only_loopback

CONTROL, RX, TX, SECOND_RX, FIFO = 49152, 49156, 49157, 49158, 49159

_SO_RCVBUFFORCE = 33
_TX_WINDOW_BYTES = 1 << 20  # UHD sends this much without waiting; the kernel doubles the request


class Network:
    def __init__(self, address: str) -> None:
        require_only_loopback()
        self.connected = True
        self._sockets = {
            port: _listen(address, port) for port in (CONTROL, RX, TX, SECOND_RX, FIFO)
        }
        self._peers: dict[int, tuple[str, int]] = {}
        _enlarge(self._sockets[TX])

    def receive(self) -> Iterator[tuple[int, bytes]]:
        """Yields (port, datagram) until none is left."""
        ready, _, _ = select.select(list(self._sockets.values()), [], [], 0)
        for listener in ready:
            port = listener.getsockname()[1]
            with contextlib.suppress(BlockingIOError):
                while True:
                    datagram, self._peers[port] = listener.recvfrom(9000, socket.MSG_DONTWAIT)
                    if self.connected:
                        yield port, datagram

    def send(self, port: int, datagram: bytes) -> None:
        """Send to whoever last wrote to `port`."""
        if self.connected:
            self._sockets[port].sendto(datagram, self._peers[port])

    def unread_bytes(self, port: int) -> int:
        """How much of what was sent from `port` still waits in the host's socket."""
        if port in self._peers:
            for line in Path("/proc/self/net/udp").read_text().splitlines()[1:]:
                _, local, _, _, queues, *_ = line.split()
                if local.endswith(f":{self._peers[port][1]:04X}"):
                    return int(queues.partition(":")[2], 16)
        return 0


def wait(networks: list[Network], timeout: float) -> None:
    """For traffic on any of them."""
    select.select([s for network in networks for s in network._sockets.values()], [], [], timeout)


def _listen(address: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    listener.bind((address, port))
    return listener


def _enlarge(listener: socket.socket) -> None:
    try:
        listener.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 2 * _TX_WINDOW_BYTES)
    except PermissionError:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * _TX_WINDOW_BYTES)
    if listener.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) < 2 * _TX_WINDOW_BYTES:
        raise Unavailable(f"the emulator needs net.core.rmem_max of at least {_TX_WINDOW_BYTES}")
