"""The pictures that `fdsic demo`, `cancel` and `inspect` save."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from fdsic_core.channel import LAGS, delay_doppler
from fdsic_core.measurement.levels import decibels, measure_levels
from fdsic_core.measurement.meter import Meter
from fdsic_core.measurement.power import energy
from fdsic_core.output.safe_output import replacing
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .diagnosis.findings import Diagnosis
from .diagnosis.residual import EARLIEST_ECHO, LATEST_ECHO, Residual
from .diagnosis.run import Run, Taps
from .echoes import EchoPath

BEFORE, AFTER, LINEAR, REFERENCE = "#d55e00", "#0072b2", "#009e73", "#777777"
CURVE_SAMPLES = 8192
Curves = dict[str, tuple[np.ndarray, str]]  # label → values and colour


def plot_cancellation(
    path: Path,
    title: str,
    spectra: Curves,
    rx: Meter,
    out: Meter,
    rate_hz: float | None,
    time_scale: str = "linear",
    echoes: Sequence[EchoPath] = (),
) -> None:
    with _figure(path, title, rows=1, columns=3 if echoes else 2) as (left, right, *third):
        if echoes:
            _draw_echoes(third[0], echoes, rate_hz)
            third[0].set_xlabel("Echoes followed: samples after the main path")
        _draw_spectra(left, spectra, rate_hz)
        _draw_powers(right, rx, out, rate_hz)
        right.set_xscale(time_scale)
        right.xaxis.set_major_formatter("{x:g}")


def plot_diagnosis(path: Path, title: str, diagnosis: Diagnosis) -> None:
    tx, rx, rate_hz = diagnosis.tx_levels, diagnosis.rx_levels, diagnosis.streams.rate_hz
    with _figure(path, title, rows=3) as (spectrum, power, delay, doppler, amplifier, phase):
        curves = {
            "tx, at rx's power": (tx.spectrum * rx.power / (tx.power or 1), REFERENCE),
            "rx": (rx.spectrum, BEFORE),
        }
        run = diagnosis.run
        tried = (("linear", diagnosis.linear_run, LINEAR), ("cancelled", run, AFTER))
        for label, done, colour in tried:
            if done and done.outcome.cancelled:
                left = measure_levels(done.out, *done.outcome.span).spectrum
                curves[f"{label}, {done.outcome.cancellation_db:.1f} dB"] = left, colour
        if diagnosis.noise:
            curves["transmitter off"] = diagnosis.noise.spectrum, "black"
        _draw_spectra(spectrum, curves, rate_hz)
        if diagnosis.match and run:
            _draw_powers(power, run.outcome.rx, run.outcome.out, rate_hz)
            _draw_echoes(doppler, diagnosis.echoes, rate_hz)
        if run and run.history:
            taps = run.best_taps()
            _draw_taps(delay, taps, diagnosis.residual)
            _draw_amplifier(amplifier, run, taps)
        if drift := diagnosis.drift:
            time, error = _time_axis(phase, drift.sample, rate_hz), np.degrees(drift.error)
            phase.errorbar(
                time, drift.phase_deg, error, fmt=".-", color=AFTER, lw=1, elinewidth=0.4
            )
            phase.set_ylabel("Phase drift (degrees)")
        for axes in (power, delay, doppler, amplifier, phase):
            if not axes.has_data():
                axes.set_axis_off()


def _draw_powers(axes: Axes, rx: Meter, out: Meter, rate_hz: float | None) -> None:
    time = _time_axis(axes, (rx.edges[:-1] + rx.edges[1:]) / 2, rate_hz)
    for meter, colour in ((rx, BEFORE), (out, AFTER)):
        axes.plot(time, _db(meter.powers()), colour, lw=1)
    axes.set_ylabel("Power (dB)")


def _draw_taps(axes: Axes, taps: Taps, residual: Residual | None) -> None:
    (profile,) = delay_doppler(taps.values[None], 1)[1]
    axes.axvspan(EARLIEST_ECHO, LATEST_ECHO, color=LINEAR, alpha=0.08, label="within reach")
    shown = (LAGS >= EARLIEST_ECHO) & (LAGS <= LATEST_ECHO)
    axes.plot(
        LAGS[shown], _db(profile[shown] / profile.max()), AFTER, lw=1, label="the canceller's taps"
    )
    if residual and residual.echo:
        level_db = decibels(residual.echo.power / residual.interference)
        axes.plot(residual.echo.lag, level_db, "o", color=BEFORE, label="left in the output")
    axes.set(xlabel=f"Samples after the delay, {taps.delay:,}", ylabel="Echo (dB)", ylim=(-70, 3))
    axes.legend(loc="upper right", fontsize=8)


def _draw_amplifier(axes: Axes, run: Run, taps: Taps) -> None:
    """Echoes would blur the amplifier's curve, so tx goes through the taps first."""
    first = max(taps.sample - CURVE_SAMPLES, 0)
    linear, heard = run.through(taps, *run.streams.longest_run(first, max(taps.sample - first, 1)))
    scale = np.sqrt(energy(linear) / max(len(linear), 1)) or 1
    axes.plot(abs(linear) / scale, abs(heard) / scale, ",", color=AFTER, rasterized=True)
    axes.axline((0, 0), slope=1, color=REFERENCE, lw=0.8)
    axes.set(xlabel="|tx| through the linear channel (RMS = 1)", ylabel="|rx|")


def _draw_echoes(axes: Axes, echoes: Sequence[EchoPath], rate_hz: float | None) -> None:
    """Those that the canceller follows, against delay and Doppler."""
    axes.axhline(0, color=REFERENCE, lw=0.8)
    for lag, level_db, hz in echoes:
        size = np.clip(14 + level_db / 4, 2, 14)
        axes.plot(lag, hz, "o", color=BEFORE if hz else AFTER, ms=size, alpha=0.7)
        if hz:
            label, away = f"{level_db:.0f} dB", (6, 4 if hz > 0 else -11)  # from the still ones
            axes.annotate(label, (lag, hz), away, textcoords="offset points", fontsize=8)
    if not any(echo.doppler_hz for echo in echoes):
        axes.text(0.5, 0.75, "No echo moves", ha="center", transform=axes.transAxes)
        axes.set_ylim(-10, 10)
    if len(echoes) < 2:
        axes.set_xlim(EARLIEST_ECHO, LATEST_ECHO)
    axes.margins(0.12)
    axes.set_xlabel("Samples after the main path")
    axes.set_ylabel("Doppler (Hz)" if rate_hz else "Doppler (Hz, if sampled at 25 MS/s)")


@contextlib.contextmanager
def _figure(path: Path, title: str, rows: int, columns: int = 2) -> Iterator[list[Axes]]:
    # Fixed margins, because a layout engine draws everything twice.
    height = 3.4 * rows + 0.4
    figure = Figure(figsize=(6 + 2 * columns, height), dpi=100)
    margins = {"left": 0.07, "right": 0.98, "bottom": 0.55 / height, "top": 1 - 0.45 / height}
    margins |= {"hspace": 0.25, "wspace": 0.22}
    panels = list(figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins).flat)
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
        axes.plot(frequency, _db(spectrum), colour, lw=1, label=label, zorder=2 + (colour == AFTER))
    low, high = axes.get_ylim()
    floor = min(np.quantile(_db(s), 0.05) for s, colour in curves.values() if colour != REFERENCE)
    if np.isfinite(floor):  # a computed tx is empty to -150 dB outside its band
        low = max(low, floor - 8)
    axes.set(xlim=(-span / 2, span / 2), ylim=(low, high + 0.15 * (high - low)))
    axes.set_xlabel(f"Frequency ({unit if rate_hz else 'cycles a sample'})")
    axes.set_ylabel("Power density (dB)")
    axes.legend(
        loc="upper center",
        ncols=len(curves) if len(curves) < 4 else (len(curves) + 1) // 2,
        fontsize=8,
    )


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
