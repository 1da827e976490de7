"""The detector's symbol rate in a flowgraph, and its soft bits against classical ones.

The symbol rate is by the clock, for a file source, the detector and a null sink. The block has GNU
Radio allocate buffers for about 280,000 symbols on each side, so that it can take many frames at
once when it is behind; set_max_output_buffer shrinks them.
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from fdsic_core import qpsk
from fdsic_core.detection import Detector
from fdsic_core.signals.impairments import white_noise
from gnuradio import blocks, fdsic, gr

SYMBOLS = 1 << 23
FRAMES = ((64, 8), (128, 16), (512, 32), (4096, 32))  # length, pilots


def symbols_per_second(length: int, pilots: int, folder: Path) -> float:
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(SYMBOLS // length, 2 * (length - pilots)), dtype=np.uint8)
    signal = qpsk.build_frames(bits, qpsk.pilot_sequence(pilots)) + 0.2 * white_noise(rng, SYMBOLS)
    signal.astype(np.complex64).tofile(folder / "frames")
    graph, detector = gr.top_block(), fdsic.icl_detector(length, pilots)
    source = blocks.file_source(gr.sizeof_gr_complex, str(folder / "frames"))
    graph.connect(source, detector, blocks.null_sink(gr.sizeof_float))
    began = time.perf_counter()
    graph.run()
    return SYMBOLS / (time.perf_counter() - began)


def nats_per_bit(pilots: int, snr_db: float, impulsive: bool) -> list[float]:
    """Cross-entropy of the model, of least squares on the pilots, and of a known channel.

    The last two take the noise for Gaussian. Impulsive noise has a log-normal power.
    """
    rng, count, data = np.random.default_rng(1), 4000, 64
    detector = Detector(pilots + data, pilots)
    bits = rng.integers(2, size=(count, 2 * data))
    channel = np.exp(2j * np.pi * rng.random((count, 1)))
    clean = channel * qpsk.build_frames(bits, detector.pilots).reshape(count, -1)
    power = 10 ** (-snr_db / 10)
    envelope = np.exp(1.5 * rng.standard_normal(clean.shape) - 1.5**2 / 2) if impulsive else 1
    frames = clean + np.sqrt(power * envelope) * white_noise(rng, clean.shape)

    def gaussian(gain: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        matched = frames[:, pilots:] * gain.conj() * 8**0.5 / noise
        return np.stack([matched.imag, matched.real], -1).reshape(count, -1)

    z = frames[:, :pilots] * detector.pilots.conj()
    fitted = gaussian(z.mean(1, keepdims=True), z.var(1, ddof=1, keepdims=True))
    rivals = detector.soft_bits(frames), fitted, gaussian(channel, power)
    return [float(np.logaddexp(0, soft * (1 - 2 * bits)).mean()) for soft in rivals]


def main() -> None:
    print("frame  pilots  million symbols a second (median of 3)")
    with tempfile.TemporaryDirectory() as folder:
        for length, pilots in FRAMES:
            rates = [symbols_per_second(length, pilots, Path(folder)) for _ in range(3)]
            print(f"{length:5}  {pilots:6}  {statistics.median(rates) / 1e6:.1f}")
    print("\nnoise      pilots  SNR dB  nats per bit: model, least squares, known channel")
    for impulsive in (False, True):
        for pilots in (4, 32):
            for snr_db in (-5, 0, 5, 10, 15):
                losses = "  ".join(f"{x:.4f}" for x in nats_per_bit(pilots, snr_db, impulsive))
                noise = "impulsive" if impulsive else "Gaussian"
                print(f"{noise:9}  {pilots:6}  {snr_db:6}  {losses}")


if __name__ == "__main__":
    main()
