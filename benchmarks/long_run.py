"""A long run on a simulated link: the noise rise and the memory in use, second by second."""

import argparse
import resource
from collections import deque

import numpy as np
from fdsic_core.link import SCENES, Link, LinkStream
from fdsic_core.output.console import run_command
from gnuradio.fdsic.offline import run_stream

LOOP, PUSH = 1 << 22, 1 << 18  # samples of tx, and those simulated at once


class Samples:
    """First in, first out."""

    def __init__(self) -> None:
        self.chunks: deque[np.ndarray] = deque()

    def take(self, count: int) -> np.ndarray:
        taken = []
        while count:
            chunk = self.chunks.popleft()
            if len(chunk) > count:
                self.chunks.appendleft(chunk[count:])
            taken.append(chunk[:count])
            count -= len(taken[-1])
        return np.concatenate(taken)


def run(link: Link, seconds: int) -> None:
    tx, stream = link.transmit_signal(LOOP), LinkStream(link)
    twice = np.tile(tx, 2)
    rx, remote, second = Samples(), Samples(), int(link.rate_hz)
    pushed = written = summed = 0
    energy = 0.0

    def read_tx(start: int, count: int) -> np.ndarray:
        return twice[start % LOOP :][:count]

    def read_rx(start: int, count: int) -> np.ndarray:
        nonlocal pushed
        while stream.position < start + count:
            heard = stream.push(tx[pushed % LOOP :][:PUSH])
            pushed += PUSH
            rx.chunks.append(heard.rx)
            remote.chunks.append(heard.remote)
        return rx.take(count)

    def write(out: np.ndarray) -> None:
        nonlocal written, summed, energy
        left = out - remote.take(len(out))
        energy += np.vdot(left, left).real
        summed += len(out)
        written += len(out)
        if written // second > (written - len(out)) // second:
            rise = 10 * np.log10(energy / summed / link.noise_power)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{written // second:4} s {rise:6.2f} dB {peak:6.0f} MiB", flush=True)
            summed, energy = 0, 0.0

    length = seconds * second
    run_stream(read_tx, length + PUSH, read_rx, length, write, samp_rate=link.rate_hz)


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
