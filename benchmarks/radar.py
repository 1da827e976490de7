"""`keep_moving` beside pyAPRiL's clutter filter, on the range-Doppler example's signals.

Needs `pip install --no-deps pyapril==1.7.6`.
"""

import functools
import sys
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from fdsic_core import cancel
from fdsic_core.link import Link
from pyapril.clutterCancellation import Wiener_SMI_MRE
from tracking import Row, print_table

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import range_doppler as radar

CASES = {  # the reference's SNR in dB, and where the amplifier saturates
    "Clean reference": (100, radar.LINEAR),
    "Distorting transmitter": (100, Link.saturation),
    "Reference at 40 dB": (40, radar.LINEAR),
    "Reference at 20 dB": (20, radar.LINEAR),
}
PEER_TAPS = (256, 512)  # the first just holds every echo


def peer(reference: np.ndarray, rx: np.ndarray, taps: int) -> np.ndarray:
    """One filter, fitted to the whole record. It is given the delay, with early taps."""
    sent = np.roll(reference, radar.DELAY - taps // 16)
    return Wiener_SMI_MRE(sent.astype(complex), rx.astype(complex), taps)[0]


def table() -> Iterator[Row]:
    targets = (f"{target.level_db:.0f} dB target" for target in radar.TARGETS)
    yield "Case", "Filter", *targets, "Floor's fall (dB)", "MS/s of CPU"
    filters = {f"pyAPRiL, {taps} taps": functools.partial(peer, taps=taps) for taps in PEER_TAPS}
    filters["keep_moving"] = functools.partial(cancel, samp_rate=radar.RATE_HZ, keep_moving=True)
    for case, settings in CASES.items():
        reference, rx = radar.broadcast(*settings)
        before = radar.floor(radar.range_doppler(reference, rx)[1])
        for name, remove_clutter in filters.items():
            run = functools.partial(remove_clutter, reference, rx)
            seconds = min(timeit.repeat(run, timer=time.process_time, number=1, repeat=3))
            doppler_hz, power = radar.range_doppler(reference, run())
            levels = radar.target_levels(doppler_hz, radar.over_floor_db(power))
            figures = *levels, 10 * np.log10(before / radar.floor(power)), len(rx) / seconds / 1e6
            yield case, name, *(f"{figure:.1f}" for figure in figures)


if __name__ == "__main__":
    print_table(table())
