"""The control port: discovery, MTU probes, the EEPROMs and slow register access."""

import socket
import struct
from collections.abc import Callable

_PROTOCOL = 12
_MESSAGE_BYTES = 36
_LARGEST_DATAGRAM = 1472  # Ethernet's, although loopback would carry more
_PEEK, _POKE, _FIRMWARE_PEEK, _FIRMWARE_POKE = 1, 3, 5, 6
_SETTINGS_ADDRESS, _READBACK_ADDRESS = 0x7000, 0x5C00
_GPSDO_REGISTER, _VERSION_REGISTER = 3, 7
_NO_GPSDO = 0x1234ABCD  # saves UHD's slow search for one


def _motherboard_eeprom(address: bytes) -> bytes:
    image = bytearray(b"\xff" * 256)
    image[0:2] = (0x0A11).to_bytes(2, "little")  # N210, revision 4
    image[2:16] = bytes([2, 0, 0, 0, 0, address[3], 255, 0, 0, 0]) + address  # MAC, mask, address
    serial = b"EMULATED" if address[3] == 1 else b"EMULATE%d" % address[3]
    image[24:42] = serial + b"\0emulated\0"  # and the name
    return bytes(image)


def _daughterboard_eeprom(board_id: int) -> bytes:
    image = struct.pack("<BH28x", 0xDB, board_id)
    return (image + bytes([-sum(image) % 256])).ljust(256, b"\xff")


_EEPROMS = {
    0x54: _daughterboard_eeprom(0x64),  # SBX, transmit side
    0x55: _daughterboard_eeprom(0x65),
}


class Firmware:
    """Answers requests. `read` and `write` reach the FPGA's registers by number."""

    def __init__(
        self, address: str, read: Callable[[int], int], write: Callable[[int, int], None]
    ) -> None:
        self._read, self._write = read, write
        self._address = socket.inet_aton(address)
        self._eeproms = {0x50: _motherboard_eeprom(self._address), **_EEPROMS}
        self._registers = {_GPSDO_REGISTER: _NO_GPSDO, _VERSION_REGISTER: 4}
        self._eeprom_offset = 0

    def answer(self, request: bytes) -> bytes:
        _, code, sequence = struct.unpack_from(">III", request)
        kind, arguments = chr(min(code, 127)), request[12:]  # other radios' discovery comes too
        length, body = _MESSAGE_BYTES, b""
        if kind == "a":  # discovery
            body = self._address
        elif kind == "l":  # MTU probe: reply at the length asked for, and say how much arrived
            length = min(int.from_bytes(arguments[:4], "big"), _LARGEST_DATAGRAM)
            body = struct.pack(">I", min(len(request), _LARGEST_DATAGRAM))
        elif kind == "h":  # I2C write, which UHD uses to choose where the next read starts
            self._eeprom_offset = arguments[2]
        elif kind == "i":  # I2C read
            chip, count = arguments[:2]
            image = self._eeproms.get(chip, b"\xff" * 256)
            body = arguments[:2] + image[self._eeprom_offset :][:count]
            self._eeprom_offset += count
        elif kind == "r":
            address, value, action = struct.unpack_from(">IIB", arguments)
            body = struct.pack(">IIB", address, self._access(address, value, action), action)
        else:
            kind = " "  # not understood
        header = struct.pack(">III", _PROTOCOL, ord(kind.upper()), sequence)
        return (header + body).ljust(length, b"\0")

    def _access(self, address: int, value: int, action: int) -> int:
        if action == _PEEK:
            return self._read((address - _READBACK_ADDRESS) // 4)
        if action == _FIRMWARE_PEEK:
            return self._registers.get(address, 0)
        if action == _POKE:
            self._write((address - _SETTINGS_ADDRESS) // 4, value)
        elif action == _FIRMWARE_POKE:
            self._registers[address] = value
        return value
