"""The amplifier's AM/AM curves and 1 dB compression points, as in the paper's Appendix E."""

from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.link import power_db
from fdsic_core.output.safe_output import replacing
from fdsic_core.signals import impairments, waveforms
from scipy import fft

from .takes import Heard, Take

TONE_OFFSET = 0.08  # of the sample rate: the paper's 2 MHz at 25 MS/s
TONE_LENGTH = 1 << 13
TONE_SCALES = np.geomspace(0.005, 0.95, 40)
NOISE_BANDWIDTH = 0.8
NOISE_LENGTH = 1 << 15
NOISE_SCALES = np.geomspace(0.02, 0.3, 14)
SAMPLE_LEVEL_SCALE = 0.175  # the paper's σ = 0.7
SMALL_SIGNAL = (0.015, 0.04)  # drive that is above the noise and below any compression
EDGE = 512  # samples dropped at each change of level


def sweep(seed: int) -> Take:
    """A tone at each scale, then Gaussian noise at each, then a run for the sample-level curve."""

    def signal() -> np.ndarray:
        tone = waveforms.tone(TONE_LENGTH, TONE_OFFSET)
        noise = waveforms.gaussian(NOISE_LENGTH, NOISE_BANDWIDTH, (2, seed))
        parts = np.outer(TONE_SCALES, tone), np.outer([*NOISE_SCALES, SAMPLE_LEVEL_SCALE], noise)
        return np.concatenate([part.ravel() for part in parts], dtype=np.complex64)

    length = len(TONE_SCALES) * TONE_LENGTH + (len(NOISE_SCALES) + 1) * NOISE_LENGTH
    return Take("amplifier sweep", length, signal, slice(-NOISE_LENGTH, None))


def characterise(heard: Heard) -> dict[str, Any]:
    """Drive is RMS against full scale; output is in dB against the ADC's full scale."""
    split = len(TONE_SCALES) * TONE_LENGTH
    x, y = (s[:split].reshape(-1, TONE_LENGTH)[:, EDGE:-EDGE] for s in (heard.tx, heard.rx))
    gain = np.sum(x.conj() * y, axis=1) / np.sum(np.abs(x) ** 2, axis=1)
    tone = _curve(TONE_SCALES, 20 * np.log10(np.abs(gain) * TONE_SCALES))
    tone["phase_deg"] = np.degrees(np.angle(gain * gain[_small(TONE_SCALES)].mean().conj()))

    x, y = (s[split:].reshape(-1, NOISE_LENGTH) for s in (heard.tx, heard.rx))
    y = y - y.mean()
    noise = _curve(NOISE_SCALES, np.array([power_db(row[EDGE:-EDGE]) for row in y[:-1]]))
    return {"tone": tone, "gaussian": noise, "samples": _sample_level(x[-1], y[-1])}


def _small(scales: np.ndarray) -> np.ndarray:
    return (scales >= SMALL_SIGNAL[0]) & (scales <= SMALL_SIGNAL[1])


def _curve(scales: np.ndarray, output_db: np.ndarray) -> dict[str, Any]:
    drive_db = 20 * np.log10(scales)
    gain_db = float(np.median((output_db - drive_db)[_small(scales)]))
    compression_db = gain_db + drive_db - output_db
    # The last crossing, since noise may cause others at the lowest drives.
    last = np.flatnonzero(compression_db < 1)[-1]
    p1db = None
    if last + 1 < len(scales):
        pair = slice(last, last + 2)
        p1db = float(impairments.amplitude(np.interp(1, compression_db[pair], drive_db[pair])))
    return {"scale": scales, "output_db": output_db, "gain_db": gain_db, "p1db_scale": p1db}


def _sample_level(x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Mean |y| in bins of |x|, once x is aligned to a fraction of a sample."""
    fractions = np.linspace(-1, 1, 65)
    cross = fft.fft(y) * fft.fft(x).conj()
    match = [abs(np.vdot(impairments.delay_response(len(x), d), cross)) for d in fractions]
    drive = np.abs(impairments.fractional_delay(x, fractions[np.argmax(match)]))
    bins = (drive / drive.max() * 40).astype(int)
    counts = np.bincount(bins)
    scale, output = (
        np.bincount(bins, v)[counts >= 8] / counts[counts >= 8] for v in (drive, abs(y))
    )
    return {"scale": scale, "output_db": 20 * np.log10(output)}


def plot(curves: dict[str, Any], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = (
        ("tone", "Tone", "amplitude"),
        ("gaussian", "Gaussian, average power", "RMS"),
        ("samples", f"Gaussian (RMS {SAMPLE_LEVEL_SCALE}), by sample", "|x|"),
    )
    all_axes = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, (key, name, drive) in zip(all_axes, panels, strict=True):
        curve = curves[key]
        scale = curve["scale"]
        axes.semilogx(scale, curve["output_db"], ".-", label="measured")
        line = curve.get("gain_db", curves["gaussian"]["gain_db"]) + 20 * np.log10(scale)
        axes.semilogx(scale, line, "--", color="grey", label="small-signal gain")
        if p1db := curve.get("p1db_scale"):
            axes.axvline(p1db, color="C3", linewidth=1, label=f"1 dB compression at {p1db:.3f}")
        axes.set(title=name, xlabel=f"tx {drive} (1 is full scale)")
        axes.grid(alpha=0.3, which="both")
        axes.legend(loc="upper left", fontsize="small")
    figure.axes[0].set_ylabel("received level (dBFS)")
    with replacing([path]) as (file,):
        figure.savefig(file, format="png", dpi=100)
