"""A long run on a simulated link: the noise rise and the memory in use, second by second."""

import argparse
import resource

import numpy as np
from fdsic_core import Canceller
from fdsic_core.link import SCENES, Link, LinkStream
from fdsic_core.output.console import run_command

LOOP, PUSH = 1 << 22, 1 << 18  # samples of tx, and those simulated at once


def run(link: Link, seconds: int) -> None:
    tx, stream, canceller = link.transmit_signal(LOOP), LinkStream(link), Canceller(link.rate_hz)
    remote = np.zeros(0, np.complex64)  # in the rx that the canceller still holds
    pushed = 0
    for second in range(1, seconds + 1):
        summed, energy = 0, 0.0
        while pushed < second * link.rate_hz:
            sent = tx[pushed % LOOP :][:PUSH]
            heard = stream.push(sent)
            out, remote = canceller.process(sent, heard.rx), np.r_[remote, heard.remote]
            left, remote = out - remote[: len(out)], remote[len(out) :]
            energy += np.vdot(left, left).real
            summed += len(out)
            pushed += PUSH
        rise = 10 * np.log10(energy / summed / link.noise_power)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{second:4} s {rise:6.2f} dB {peak:6.0f} MiB", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", choices=SCENES, default="room")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--rate", type=float, default=25e6)
    parser.add_argument("--remote-db", type=float, default=20)
    args = parser.parse_args()
    run(Link(scene=args.scene, rate_hz=args.rate, remote_db=args.remote_db), args.seconds)
    return 0


if __name__ == "__main__":
    raise SystemExit(run_command("long_run", main))
