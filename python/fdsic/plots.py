"""The pictures that `fdsic demo`, `cancel` and `inspect` save."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from fdsic_core.diagnosis.findings import Diagnosis
from fdsic_core.diagnosis.levels import finite
from fdsic_core.diagnosis.match import correlate
from fdsic_core.measurement.meter import Meter
from fdsic_core.output.safe_output import replacing
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BEFORE, AFTER, LINEAR, REFERENCE = "#d55e00", "#0072b2", "#009e73", "#777777"
Curves = dict[str, tuple[np.ndarray, str]]  # label → values and colour


def plot_cancellation(
    path: Path,
    title: str,
    spectra: Curves,
    rx: Meter,
    out: Meter,
    rate_hz: float | None,
    time_scale: str = "linear",
) -> None:
    with _figure(path, title, rows=1) as (left, right):
        _draw_spectra(left, spectra, rate_hz)
        time = _time_axis(right, (rx.edges[:-1] + rx.edges[1:]) / 2, rate_hz)
        for meter, colour in ((rx, BEFORE), (out, AFTER)):
            right.plot(time, _db(meter.energies / np.maximum(meter.counts, 1)), colour, lw=1)
        right.set(xscale=time_scale, ylabel="Power (dB)")
        right.xaxis.set_major_formatter("{x:g}")


def plot_diagnosis(path: Path, title: str, diagnosis: Diagnosis) -> None:
    tx, rx, match = diagnosis.tx_levels, diagnosis.rx_levels, diagnosis.match
    with _figure(path, title, rows=2) as (spectrum, delay, amplifier, phase):
        curves = {
            "tx, at rx's power": (tx.spectrum * rx.power / (tx.power or 1), REFERENCE),
            "rx": (rx.spectrum, BEFORE),
        }
        if reach := diagnosis.reach:
            curves[f"linear fit, {reach.linear_db:.1f} dB"] = reach.linear_spectrum, LINEAR
            curves[f"nonlinear fit, {reach.nonlinear_db:.1f} dB"] = reach.residual_spectrum, AFTER
        _draw_spectra(spectrum, curves, diagnosis.rate_hz)
        if match is None or diagnosis.drift is None:
            for axes in (delay, amplifier, phase):
                axes.set_axis_off()
            return

        around = 128
        y = finite(match.received(diagnosis.rx, match.start, match.length))
        x = finite(match.sent(diagnosis.tx, match.start - around, len(y) + 2 * around))
        x, y = (v / (np.linalg.norm(v) or 1) for v in (x - x.mean(), y - y.mean()))
        lags = match.delay + np.arange(around, -around - 1, -1)
        delay.plot(lags, _db(np.abs(correlate(x, y)[len(y) - 1 : len(x)]) ** 2), AFTER, lw=1)
        delay.set(xlabel="Delay (samples)", ylabel="Correlation (dB)", ylim=(-60, 2))

        # A fractional delay or an echo would blur the amplifier's curve, so tx is equalised first.
        rows = np.lib.stride_tricks.sliding_window_view(x[around - 16 : 16 - around], 33)
        linear = rows @ np.linalg.lstsq(rows[::3], y[::3], rcond=1e-4)[0]
        scale = np.sqrt(np.mean(np.abs(linear) ** 2)) or 1
        amplifier.plot(np.abs(linear) / scale, np.abs(y) / scale, ",", color=AFTER, rasterized=True)
        amplifier.axline((0, 0), slope=1, color=REFERENCE, lw=0.8)
        amplifier.set(xlabel="|tx| through the linear fit (RMS = 1)", ylabel="|rx|")

        time = _time_axis(phase, diagnosis.drift.sample, diagnosis.rate_hz)
        phase.plot(time, diagnosis.drift.phase_deg, ".-", color=AFTER, lw=1)
        phase.set_ylabel("Phase drift (degrees)")


@contextlib.contextmanager
def _figure(path: Path, title: str, rows: int) -> Iterator[list[Axes]]:
    # Fixed margins, because a layout engine draws everything twice.
    height = 3.4 * rows + 0.4
    figure = Figure(figsize=(10, height), dpi=100)
    margins = {"left": 0.07, "right": 0.98, "bottom": 0.55 / height, "top": 1 - 0.45 / height}
    panels = list(figure.subplots(rows, 2, squeeze=False, gridspec_kw=margins).flat)
    figure.suptitle(title, y=1 - 0.12 / height, parse_math=False)
    for axes in panels:
        axes.grid(alpha=0.3)
    yield panels
    with replacing([path]) as (file,):
        figure.savefig(file, format=path.suffix[1:].lower())


def _draw_spectra(axes: Axes, curves: Curves, rate_hz: float | None) -> None:
    factor, unit = (1e6, "MHz") if (rate_hz or 0) >= 2e6 else (1e3, "kHz")
    span = rate_hz / factor if rate_hz else 1
    for label, (spectrum, colour) in curves.items():
        frequency = span * np.fft.fftshift(np.fft.fftfreq(len(spectrum)))
        axes.plot(frequency, _db(spectrum), colour, lw=1, label=label)
    low, high = axes.get_ylim()
    floor = min(np.quantile(_db(s), 0.05) for s, colour in curves.values() if colour != REFERENCE)
    if np.isfinite(floor):  # a computed tx is empty to -150 dB outside its band
        low = max(low, floor - 8)
    axes.set(xlim=(-span / 2, span / 2), ylim=(low, high + 0.15 * (high - low)))
    axes.set_xlabel(f"Frequency ({unit if rate_hz else 'cycles a sample'})")
    axes.set_ylabel("Power density (dB)")
    axes.legend(loc="upper center", ncols=len(curves) if len(curves) < 4 else 2, fontsize=8)


def _time_axis(axes: Axes, sample: np.ndarray, rate_hz: float | None) -> np.ndarray:
    if rate_hz is None:
        axes.set_xlabel("Thousands of samples")
        axes.locator_params("x", nbins=6)
        return sample / 1e3
    long = sample.max(initial=0) > 2 * rate_hz
    axes.set_xlabel("Time (s)" if long else "Time (ms)")
    return sample / rate_hz * (1 if long else 1e3)


def _db(power: np.ndarray) -> np.ndarray:
    """Silence leaves a gap in the curve."""
    return 10 * np.log10(np.where(power > 0, power, np.nan))
