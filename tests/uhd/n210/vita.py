"""The VITA-49 packets of the N2x0: big-endian 32-bit words, with time in 100 MHz ticks."""

import struct
from dataclasses import dataclass

TICK_RATE = 100_000_000

_DATA, _CONTEXT = 0x1, 0x5  # packet types, both with a stream id
_TRAILER = 1 << 26
_END_OF_BURST = 1 << 24
_TIMED = 1 << 20


@dataclass
class HostPacket:
    """A packet from the host, which puts its own 32-bit sequence number before the header."""

    sequence: int
    tick: int | None
    ends_burst: bool
    payload: bytes


def is_greeting(datagram: bytes) -> bool:
    """Whether this only tells the device where to send a stream."""
    return datagram[4:8] == bytes(4)


def parse(datagram: bytes) -> HostPacket:
    sequence, header = struct.unpack_from(">II", datagram)
    start = 12 if header >> 28 & 1 else 8
    tick = None
    if header & _TIMED:
        (tick,) = struct.unpack_from(">Q", datagram, start)
        start += 8
    end = 4 + 4 * (header & 0xFFFF) - (4 if header & _TRAILER else 0)
    return HostPacket(sequence, tick, bool(header & _END_OF_BURST), datagram[start:end])


def data(stream: int, count: int, tick: int, samples: bytes, ends_burst: bool) -> bytes:
    trailer = struct.pack(">I", 1 << 20 | ends_burst << 8)
    return _packet(_DATA << 28 | _TRAILER | (count % 16) << 16, stream, tick, samples + trailer)


def context(stream: int, tick: int, *words: int) -> bytes:
    return _packet(_CONTEXT << 28, stream, tick, struct.pack(f">{len(words)}I", *words))


def _packet(flags: int, stream: int, tick: int, body: bytes) -> bytes:
    return struct.pack(">IIQ", flags | _TIMED | 4 + len(body) // 4, stream, tick) + body
