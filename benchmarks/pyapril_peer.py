"""pyAPRiL's clutter filter on the simulated room and street, under a remote signal at 20 dB.

Its Wiener_SMI_MRE fits a linear filter to each block, so it leaves the amplifier's distortion in.
It is given the delay and taps for every echo, and is scored as in tracking.py.

    ./run pip install --no-deps pyapril==1.7.6
"""

from collections.abc import Iterator

import numpy as np
from fdsic_core.link import Link, noise_rise_db, simulate
from pyapril.clutterCancellation import Wiener_SMI_MRE
from tables import Row, print_table
from tracking import DELAY, LENGTH, SETTLED

EARLY = 12  # taps before the main path, for its fractional delay
TAPS = {"room": 64, "street": 256}  # enough for every echo
BLOCKS = (1 << 13, 1 << 15, 1 << 17)


def cancel(tx: np.ndarray, rx: np.ndarray, taps: int, block: int) -> np.ndarray:
    """rx with a filter fitted to each block of the scored span, and subtracted there."""
    tx, out = np.roll(tx, DELAY - EARLY).astype(complex), rx.astype(complex)
    for start in range(SETTLED.start, len(rx), block):
        # Its filter starts empty, so each block gets a run-up that is not scored.
        span = slice(start - taps, start + block)
        out[start : start + block] = Wiener_SMI_MRE(tx[span], rx[span], taps)[0][taps:]
    return out


def table() -> Iterator[Row]:
    yield "Noise rise (dB), in blocks of", *BLOCKS
    for scene, taps in TAPS.items():
        heard = simulate(Link(scene=scene, remote_db=20.0), LENGTH)
        outs = (cancel(heard.tx, heard.rx, taps, block) for block in BLOCKS)
        yield scene, *(noise_rise_db(out, heard, SETTLED) for out in outs)


if __name__ == "__main__":
    print_table(table())
