"""Run a command beside an emulated N210, in a network namespace that has nothing but loopback.

    tests/uhd/emulate.py -- uhd_usrp_probe --args type=usrp2,addr=127.0.0.1

UHD's discovery broadcasts, hence the namespace. That needs root, or unprivileged user namespaces
with net.core.rmem_max of at least 1048576. The exit status is the command's, or 77 where this
machine cannot host the emulator.

UHD 4.3 and 4.10 take it for an N210 with an SBX. It answers discovery, control and stream commands,
and carries sc16 both ways, with flow control and asynchronous errors.

- Its clock stands still for up to 60 s while the host owes it samples or has some unread, so any
  rate works on a busy machine. Only --free-running shows that a host keeps up.
- The digital oscillators follow their registers, so a bare frequency makes the I/Q image turn. Each
  begins from zero at a burst, after 10 ms of underflow, or at a restart of the receiver.
- An untimed burst or stream command starts on any tick, so between two samples.
- A loss of a multiple of 16 rx packets gets no time tag, since UHD's counter wraps. It is then
  missing from the apps' rx_gaps, and a recorded tx is offset until the next tag.
- DC removal is always on. Gain, antennas and the converters' filters do not affect the samples. The
  synthesizers always lock, and share one frequency and phase.
- A second board, at 127.0.0.3, shares the first one's time as a MIMO cable would. Each transmitter
  reaches both receivers, and faults strike the second.
- There is no sc8, second receive channel, PPS, GPSDO or timed control command. Transmit and receive
  rates must be equal.
"""

import argparse
import contextlib
import gc
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from n210.isolation import Unavailable, enter_private_network, remove_addresses

if TYPE_CHECKING:
    from n210.device import N210

UNAVAILABLE = 77
FAULTS = {
    "drop-rx": "lose AMOUNT receive packets",
    "drop-tx": "lose AMOUNT transmit packets",
    "drop-control": "lose AMOUNT control packets",
    "underflow": "hold transmit packets back for AMOUNT seconds, so that they come late",
    "overflow": "halt the receiver",
    "vanish": "stop answering, like a radio switched off behind a switch",
    "unplug": "make the network unreachable, like a pulled cable",
    "interrupt": "send the command Ctrl-C",
}


class Fault(NamedTuple):
    time_s: float
    kind: str
    amount: float


def fault(text: str) -> Fault:
    time_s, kind, *amount = text.split(":")
    if kind not in FAULTS:
        raise ValueError(kind)
    return Fault(float(time_s), kind, float(amount[0]) if amount else 1)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="faults:\n" + "\n".join(f"  {kind:13} {text}" for kind, text in FAULTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--fault",
        type=fault,
        action="append",
        default=[],
        metavar="SECONDS:KIND[:AMOUNT]",
        help="cause a fault, this much device time after the first received sample",
    )
    parser.add_argument(
        "--listen-first", action="store_true", help="start the clock without waiting for tx"
    )
    parser.add_argument(
        "--free-running", action="store_true", help="never stop the clock to wait for the host"
    )
    parser.add_argument(
        "--boards",
        type=int,
        choices=(1, 2),
        default=1,
        help="a second is 127.0.0.3, and has the faults",
    )
    parser.add_argument(
        "--no-reference", action="store_true", help="the last board locks to no outside clock"
    )
    parser.add_argument("--report", type=Path, help="write what the device counted, as JSON")
    parser.add_argument("command", nargs="+")
    return parser.parse_args()


def cause(fault: Fault, device: "N210", host: subprocess.Popen) -> None:
    from n210.vita import TICK_RATE

    board = device.boards[-1]
    if fault.kind == "drop-rx":
        board.receiver.to_drop += int(fault.amount)
    elif fault.kind == "drop-tx":
        board.transmitter.to_lose += int(fault.amount)
    elif fault.kind == "drop-control":
        board.commands_to_lose += int(fault.amount)
    elif fault.kind == "underflow":
        board.transmitter.withheld_until = device.now + round(fault.amount * TICK_RATE)
    elif fault.kind == "overflow":
        board.receiver.overflow(device.now)
    elif fault.kind == "interrupt":
        host.send_signal(signal.SIGINT)
    else:
        board.network.connected = False
        if fault.kind == "unplug":
            remove_addresses()


def set_urgency(urgent: bool) -> None:
    """UHD gives each MTU probe 20 ms, which a busy machine can miss at normal priority."""
    policy = os.SCHED_FIFO if urgent else os.SCHED_OTHER
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, policy | os.SCHED_RESET_ON_FORK, os.sched_param(int(urgent)))


def run(device: "N210", command: list[str], faults: list[Fault]) -> int:
    # The device outlives a Ctrl-C, since the command needs it to shut down. A handler, unlike an
    # ignored signal, is not inherited.
    signal.signal(signal.SIGINT, lambda *_: None)
    gc.freeze()  # a full collection would also miss a probe
    with subprocess.Popen(command) as host:
        try:
            while host.poll() is None:
                set_urgency(not device.streaming)
                device.serve()
                while faults and device.streamed_s > faults[0].time_s:
                    cause(faults.pop(0), device, host)
        finally:
            host.kill()
    device.counts["left_receiving"] = sum(board.receiver.busy for board in device.boards)
    device.play_out()
    return host.returncode if host.returncode >= 0 else 128 - host.returncode


def main() -> int:
    arguments = parse_arguments()
    try:
        enter_private_network()
        from n210.device import N210  # only now, since numpy may start threads

        device = N210(arguments.listen_first, arguments.boards, arguments.free_running)
    except Unavailable as reason:
        print(reason, file=sys.stderr)
        return UNAVAILABLE
    device.boards[-1].has_references = not arguments.no_reference
    status = run(device, arguments.command, sorted(arguments.fault))
    if arguments.report:
        arguments.report.write_text(json.dumps(device.counts, indent=2, sort_keys=True) + "\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
