"""The `direct` model both ways, in real flowgraphs: sample by sample, and compiled to a filter.

    ./run python benchmarks/direct.py [MODEL.onnx]

Rates are by the wall clock, so run it on an idle machine.
"""

import argparse
import os
import time
from typing import Any

import numpy as np
from fdsic_core import link
from fdsic_core.calibrators import open_calibrator
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import cut_window
from fdsic_core.measurement.power import cancellation_db
from fdsic_core.output.console import run_command
from fdsic_core.paper.compiling import CompilingCalibrator
from fdsic_core.recordings import load_public
from gnuradio import blocks, fdsic, gr

MARGIN = DEFAULT_SHAPE.margin
DELAY = 137
SCORED = 2048


def rate(block: Any, simulation: link.Simulation, samples: int) -> float:
    graph = gr.top_block()
    for port, signal in enumerate((simulation.tx, simulation.rx)):
        source = blocks.vector_source_c(signal, True)
        head = blocks.head(gr.sizeof_gr_complex, samples)
        for stage in (source, head):
            stage.set_min_output_buffer(0, 1 << 17)
        graph.connect(source, head, (block, port))
    graph.connect(block, blocks.null_sink(gr.sizeof_gr_complex))
    start = time.perf_counter()
    graph.run()
    return samples / (time.perf_counter() - start)


def compare(model: str, tx: np.ndarray, rx: np.ndarray, length: int) -> list[float]:
    """Per sample and compiled, from the same 8 windows of aligned signals."""
    calibrator = open_calibrator(model)
    assert isinstance(calibrator, CompilingCalibrator)
    later, scored = tx[-SCORED - 2 * MARGIN :], rx[-SCORED - MARGIN : -MARGIN]
    left = []
    for start in np.linspace(1000, 0.8 * len(rx) - length, 8).astype(int):
        window = cut_window(tx, rx, start, length)
        each = calibrator.predictor(window).predict(later)
        compiled = calibrator.calibrate(window).predict(later)[MARGIN:-MARGIN]
        left.append([scored - each, scored - compiled])
    return [cancellation_db(scored, residuals) for residuals in np.swapaxes(left, 0, 1)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="direct")
    model = parser.parse_args().model
    per_sample = fdsic.per_sample_canceller(model=model, delay=DELAY)
    simulation = link.simulate(link.Link(), 1 << 20)

    signals = {"reference link": (np.roll(simulation.tx, DELAY)[:20_000], simulation.rx[:20_000])}
    if os.environ.get("FDSIC_DATA"):
        testbed = load_public("fd-testbed")
        signals["fd-testbed"] = testbed.aligned_tx, testbed.rx
    try:
        for name, (tx, rx) in signals.items():
            for length in (64, 4096):
                each, compiled = compare(model, tx, rx, length)
                print(
                    f"{name}, {length} samples: {each:.1f} dB per sample, {compiled:.1f} compiled"
                )
    except NoFilterError as error:
        print(f"No filter, so the rates below mean nothing: {error}")

    print(f"per sample: {rate(per_sample, simulation, 1 << 20) / 1e3:.1f} kS/s")
    compiled_block = fdsic.canceller(model=model, delay=DELAY, calibrate=(1000, 4096), track=False)
    print(f"compiled: {rate(compiled_block, simulation, 1 << 27) / 1e6:.0f} MS/s")
    return 0


if __name__ == "__main__":
    raise SystemExit(run_command("direct.py", main))
