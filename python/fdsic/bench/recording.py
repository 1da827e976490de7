"""The reference link as a pair of files that loop without a seam."""

from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.link import Link, simulate
from gnuradio import blocks, gr

BUFFER_SAMPLES = 1 << 17
_LOOP_SAMPLES = 1 << 20
_RUN_IN = 1 << 14


class LoopedLink:
    def __init__(self, folder: Path) -> None:
        self.link = Link()
        self.tx = self.link.transmit_signal(_LOOP_SAMPLES)
        self.rx = simulate(self.link, tx=np.r_[self.tx[-_RUN_IN:], self.tx]).rx[_RUN_IN:]
        self._folder, self._files = folder, 0

    def source(self, samples: np.ndarray) -> Any:
        self._files += 1
        path = self._folder / f"{self._files}.fc32"
        samples.tofile(path)
        block = blocks.file_source(gr.sizeof_gr_complex, str(path), True)
        path.unlink()  # the block holds it open
        block.set_min_output_buffer(0, BUFFER_SAMPLES)
        return block
