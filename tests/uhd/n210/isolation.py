"""A private network namespace, so that UHD's discovery can reach nothing but the emulator."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS, _SIOCSIFADDR = 0x8914, 0x8916
_IFF_UP = 1


class Unavailable(Exception):
    """This machine cannot host the emulator; the message says why."""


def enter_private_network() -> None:
    """Move this process into a new network namespace, and check that it has only loopback.

    Call it before any thread starts: the kernel moves only the calling thread.
    """
    if sys.platform != "linux":
        raise Unavailable("network namespaces need Linux")
    outside = _namespace()
    try:
        _unshare(_CLONE_NEWNET)
    except OSError:
        _unshare_without_privilege()
    if _namespace() == outside:
        raise Unavailable("the kernel left this process in the machine's own network namespace")
    require_only_loopback()
    _configure(_SIOCSIFFLAGS, b"lo", struct.pack("H", _IFF_UP))
    # UHD resolves addresses with AI_ADDRCONFIG, and glibc finds no IPv4 where 127.0.0.1 is alone.
    _set_address(b"lo:1", "127.0.0.2")


def require_only_loopback() -> None:
    others = [name for _, name in socket.if_nameindex() if name != "lo"]
    if others:
        raise Unavailable(f"the network namespace has more than loopback: {', '.join(others)}")


def remove_addresses() -> None:
    """Make every send fail with "network is unreachable", as after a cable is pulled."""
    require_only_loopback()
    for interface in b"lo:1", b"lo":
        _set_address(interface, "0.0.0.0")


def _set_address(interface: bytes, address: str) -> None:
    setting = struct.pack("H2x4s", socket.AF_INET, socket.inet_aton(address))
    _configure(_SIOCSIFADDR, interface, setting)


def _configure(request: int, interface: bytes, setting: bytes) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, request, struct.pack("16s24s", interface, setting))


def _namespace() -> str:
    return os.readlink("/proc/self/ns/net")


def _unshare(flags: int) -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(flags):  # os.unshare needs Python 3.12
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _unshare_without_privilege() -> None:
    user, group = os.getuid(), os.getgid()
    try:
        _unshare(_CLONE_NEWUSER | _CLONE_NEWNET)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    except OSError as error:
        raise Unavailable(
            f"cannot make a network namespace ({error.strerror}): "
            "run as root, or allow unprivileged user namespaces"
        ) from error
