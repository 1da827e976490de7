"""The canceller that GNU Radio's own blocks can build: the peer that speed is measured against."""

import numpy as np
from fdsic_core.paper.polynomial import MemoryPolynomial
from gnuradio import blocks, filter, gr

TAPS = 21
ORDERS, CONJUGATES = 5, 4  # x·|x|^2k for k < 5, and the conjugates of the first four
BUFFER_SAMPLES = 1 << 15


class StockCanceller(gr.hier_block2):
    """A widely-linear memory polynomial with fixed taps, fitted beforehand.

    Its tx must lead rx by TAPS // 2 samples; it neither searches nor tracks.
    """

    def __init__(self, tx: np.ndarray, rx: np.ndarray) -> None:
        item = gr.sizeof_gr_complex
        super().__init__("stock", gr.io_signature(2, 2, item), gr.io_signature(1, 1, item))
        power, total, difference = blocks.multiply_conjugate_cc(), blocks.add_cc(), blocks.sub_cc()
        self.connect((self, 0), (power, 0))
        self.connect((self, 0), (power, 1))
        branches = [(self, 0)]
        for _ in range(ORDERS - 1):
            product = blocks.multiply_cc()
            self.connect(branches[-1], (product, 0))
            self.connect(power, (product, 1))
            branches.append((product, 0))
        for branch in branches[:CONJUGATES]:
            conjugate = blocks.conjugate_cc()
            self.connect(branch, conjugate)
            branches.append((conjugate, 0))
        filters = [filter.fft_filter_ccc(1, taps) for taps in _fit(tx, rx)]
        for port, (branch, fir) in enumerate(zip(branches, filters, strict=True)):
            self.connect(branch, fir, (total, port))
        self.connect((self, 1), (difference, 0))
        self.connect(total, (difference, 1))
        self.connect(difference, self)
        for block in [power, total, difference, *filters, *(b for b, _ in branches[1:])]:
            block.set_min_output_buffer(0, BUFFER_SAMPLES)


def _fit(tx: np.ndarray, rx: np.ndarray) -> np.ndarray:
    x = tx[:8192].astype(complex)
    polynomial = MemoryPolynomial(2 * ORDERS - 1, TAPS, conjugate=True)
    rows = polynomial.features(x, np.arange(TAPS - 1, len(x)))[:, : (ORDERS + CONJUGATES) * TAPS]
    return np.linalg.lstsq(rows, rx[TAPS - 1 : len(x)], rcond=1e-6)[0].reshape(-1, TAPS)
