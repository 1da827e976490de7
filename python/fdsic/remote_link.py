"""A remote QPSK station, and a receiver for it: stock synchronisation, then `icl_detector`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pmt
from fdsic_core import qpsk
from fdsic_core.qpsk import DEFAULT_FRAME_LENGTH as FRAME_LENGTH
from fdsic_core.qpsk import DEFAULT_PILOTS as PILOTS
from gnuradio import analog, blocks, channels, digital, gr
from gnuradio import filter as filters

from .detector import FRAME_START, icl_detector
from .flowgraph import WatchedFlowgraph, array_source, run_into_arrays

SAMPLES_PER_SYMBOL = 2
ROLLOFF = 0.35  # with two samples a symbol, it covers the local transmitter's whole band
FRAME_SAMPLES = FRAME_LENGTH * SAMPLES_PER_SYMBOL
FRAME_BITS = 2 * (FRAME_LENGTH - PILOTS)
# The station's reference is 2 ppm off: its carrier, at 915 MHz, and its symbol clock.
CLOCK_RATIO = 1 + 2e-6
CARRIER_OFFSET = 2e-6 * 915e6 / 25e6  # cycles a sample


@dataclass(frozen=True)
class Reception:
    symbols: np.ndarray  # as they reach the detector
    frames: np.ndarray  # which of the station's frames each row of `soft_bits` is, by its time
    soft_bits: np.ndarray  # (frames found, FRAME_BITS)

    def count_errors(self, bits: np.ndarray, counted: range) -> tuple[int, int]:
        """Bit errors in the `counted` frames, and how many of those frames had none.

        The bits of a frame that was never found are guesses, so half of them count as wrong.
        """
        frames, rows = np.unique(self.frames, return_index=True)
        keep = (frames >= counted.start) & (frames < counted.stop)
        wrong = ((self.soft_bits[rows[keep]] > 0) != bits[frames[keep]]).sum(1)
        guessed = (len(counted) - len(wrong)) * FRAME_BITS
        return int(wrong.sum()) + guessed // 2, int((wrong == 0).sum())


def transmit(bits: np.ndarray) -> np.ndarray:
    """(frames, FRAME_BITS) → the station's signal as it arrives, at unit power."""
    symbols = qpsk.build_frames(bits, qpsk.pilot_sequence())
    shaper = filters.interp_fir_filter_ccf(SAMPLES_PER_SYMBOL, _pulse(SAMPLES_PER_SYMBOL))
    path = channels.channel_model(0, CARRIER_OFFSET, CLOCK_RATIO, [np.exp(1j)])
    (signal,) = _run(symbols, [shaper, path], {path: np.complex64})
    signal = np.pad(signal, (0, max(len(bits) * FRAME_SAMPLES - len(signal), 0)))
    return signal / np.sqrt(np.mean(abs(signal) ** 2))


def receive(signal: np.ndarray, model: str | None = None) -> Reception:
    """Level, matched filter, symbol timing, carrier, frame start, and then the detector."""
    pilots = qpsk.pilot_sequence()
    timing = digital.symbol_sync_cc(digital.TED_GARDNER, SAMPLES_PER_SYMBOL, 0.005, 1, 1, 1e-4)
    correlator = digital.corr_est_cc(pilots, 1, 1, 0.6, digital.THRESHOLD_ABSOLUTE)
    detector = icl_detector(FRAME_LENGTH, pilots, model=model, frame_tag="corr_est")
    chain = [
        analog.agc_cc(0.05, 1, 1),
        filters.fir_filter_ccf(1, _pulse(1)),
        timing,
        digital.costas_loop_cc(0.01, 4),
        correlator,
        detector,
    ]
    starts = blocks.tag_debug(gr.sizeof_float, "", pmt.symbol_to_string(FRAME_START))
    starts.set_display(False)
    starts.set_save_all(True)
    symbols, soft = _run(signal, chain, {correlator: np.complex64, detector: np.float32}, starts)
    offsets = np.array([pmt.to_uint64(tag.value) for tag in starts.current_tags()], int)
    # The filters and the correlator delay a frame by far less than half its length.
    frames = np.rint(offsets / FRAME_LENGTH).astype(int)
    return Reception(symbols, frames, soft.reshape(-1, FRAME_BITS))


def _pulse(gain: float) -> list[float]:
    return filters.firdes.root_raised_cosine(gain, SAMPLES_PER_SYMBOL, 1, ROLLOFF, 23)


def _run(
    samples: np.ndarray, chain: list[Any], taps: dict[Any, type], last: Any = None
) -> list[np.ndarray]:
    """Run `samples` through `chain` into `last`, and return what each block in `taps` put out."""
    graph = WatchedFlowgraph()
    graph.connect(array_source(samples), *chain, *([last] if last else []))
    return run_into_arrays(graph, taps)
