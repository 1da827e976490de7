"""The loopback app's window. It only reads the meter, so drawing can never stall the radio."""

import itertools
import os
import sys
from collections.abc import Callable, Sequence

import numpy as np
from fdsic_core.channel import LAGS, delay_doppler
from fdsic_core.errors import InputError
from fdsic_core.measurement.levels import BINS, power_spectrum
from scipy import fft

from .live_meter import SNAPSHOT, LiveMeter
from .report import LIVE_S, one_line, report
from .session import Session

try:
    from PyQt5 import QtCore, QtWidgets  # isort: skip  (first, so that pyqtgraph uses this Qt)
    import pyqtgraph
except ImportError as error:
    raise InputError(
        "--gui needs PyQt5 and pyqtgraph (apt: python3-pyqtgraph; conda: gnuradio-qtgui pyqtgraph)"
    ) from error

REFRESH_MS = 150
COLOURS = {"received": "#d62728", "after cancellation": "#1f77b4"}
ECHO_COLOURS = {"still": "#555555", "moving": "#ff7f0e"}
ECHO_FLOOR_DB = -60
LABELLED_MOVERS = 5
MAP_FLOOR_DB = -70
MAP_MARGIN = 12  # lags shown beyond the furthest echo


def check_display() -> None:
    """Qt would abort the process."""
    names = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    if sys.platform == "linux" and not any(os.environ.get(name) for name in names):
        raise InputError("--gui needs a display; use ssh -X, or leave --gui out")


class Window(QtWidgets.QWidget):
    def __init__(self, session: Session, meters: Sequence[LiveMeter]) -> None:
        super().__init__()
        self._session, self._meters, self._meter = session, meters, meters[0]
        radio, canceller = session.radio, session.canceller
        self.setWindowTitle(f"Full-duplex loopback: {radio.name}")
        self.resize(1200, 680)
        pyqtgraph.setConfigOptions(background="w", foreground="k")

        spectra = _plot("Spectrum", "frequency (MHz)", "dBFS in each bin")
        spectra.addLegend(offset=(-10, 10))
        self._spectra = [spectra.plot(name=name, pen=colour) for name, colour in COLOURS.items()]
        self._frequency_mhz = (
            fft.fftshift(radio.center_hz + fft.fftfreq(BINS) * radio.rate_hz) / 1e6
        )
        spectra.setYRange(-115, -20)
        history = _plot("Cancellation", "time (s)", "dB")
        history.setYRange(0, 60)
        self._history = history.plot(pen=COLOURS["after cancellation"])

        self.channel, self.doppler = ChannelPlot(), DopplerMap()

        self.status = QtWidgets.QLabel()
        self.status.setTextFormat(QtCore.Qt.TextFormat.PlainText)
        self.status.setWordWrap(True)
        controls = QtWidgets.QHBoxLayout()
        controls.addWidget(self.status, stretch=1)
        again = QtWidgets.QPushButton("Recalibrate")
        again.clicked.connect(lambda: canceller.recalibrate())
        controls.addWidget(again)
        for label, setter in (("Freeze", canceller.set_freeze), ("Bypass", canceller.set_bypass)):
            box = QtWidgets.QCheckBox(label)
            box.toggled.connect(setter)
            controls.addWidget(box)
        if len(meters) > 1:
            shown = QtWidgets.QComboBox()
            shown.addItems([f"Receiver {index}" for index in range(len(meters))])
            shown.currentIndexChanged.connect(lambda index: setattr(self, "_meter", meters[index]))
            controls.addWidget(shown)
        layout = QtWidgets.QVBoxLayout(self)
        layout.addWidget(spectra, stretch=3)
        lower = QtWidgets.QHBoxLayout()
        lower.addWidget(history, stretch=1)
        lower.addWidget(self.channel.widget, stretch=1)
        if session.channels:
            lower.addWidget(self.doppler.widget, stretch=1)
        layout.addLayout(lower, stretch=3)
        layout.addLayout(controls)

    def refresh(self) -> None:
        facts = report(self._session, self._meters, LIVE_S)
        receiver = self._meters.index(self._meter)
        if "receivers" in facts:
            facts = facts["receivers"][receiver]
        self.status.setText(one_line(facts))
        self.channel.show(facts["echoes"], found=facts["delay"] is not None)
        if channels := self._session.channels:
            self.doppler.show(channels.recent(receiver), channels.rate_hz, self.channel.lags)
        self._history.setData(*self._meter.history())
        recent = self._meter.snapshot()
        if recent.shape[1] == SNAPSHOT and np.isfinite(recent).all():
            for curve, samples in zip(self._spectra, recent, strict=True):
                power = power_spectrum(samples) / BINS
                curve.setData(self._frequency_mhz, 10 * np.log10(power + 1e-20))


class ChannelPlot:
    """Each echo as a stem against its delay, with the Doppler of the strongest that move."""

    def __init__(self) -> None:
        self.widget = _plot("Channel", "samples after the main path", "dB against the main path")
        self.widget.addLegend(offset=(-10, 10))
        self.widget.setYRange(ECHO_FLOOR_DB, 3, padding=0)
        self.stems, self.heads, self.labels = {}, {}, []
        for kind, colour in ECHO_COLOURS.items():
            self.stems[kind] = self.widget.plot(pen=colour, connect="pairs")
            self.heads[kind] = self.widget.plot(
                name=kind, pen=None, symbol="o", symbolSize=6, symbolPen=None, symbolBrush=colour
            )
        for _ in range(LABELLED_MOVERS):
            self.labels.append(pyqtgraph.TextItem(color=ECHO_COLOURS["moving"], anchor=(0, 1)))
            self.widget.addItem(self.labels[-1], ignoreBounds=True)
        self.lags = (-2.0, 10.0)  # the axis only grows, or it would jump with each faint echo

    def show(self, echoes: list[dict[str, float]], found: bool) -> None:
        paths = sorted(echoes, key=lambda echo: -echo["level_db"])
        if found and not any(echo["lag"] == 0 for echo in paths):
            paths.insert(0, {"lag": 0, "level_db": 0, "doppler_hz": 0})
        movers = [echo for echo in paths if echo["doppler_hz"]]
        for kind, chosen in (("still", [p for p in paths if p not in movers]), ("moving", movers)):
            lags, levels = (np.array([p[key] for p in chosen]) for key in ("lag", "level_db"))
            self.heads[kind].setData(lags, levels)
            ends = np.column_stack([np.minimum(levels, ECHO_FLOOR_DB), levels])
            self.stems[kind].setData(np.repeat(lags, 2), ends.ravel())
        for label, mover in itertools.zip_longest(self.labels, movers[:LABELLED_MOVERS]):
            label.setText(f"{mover['doppler_hz']:+.0f} Hz" if mover else "")
            if mover:
                label.setPos(mover["lag"], mover["level_db"])
        edges = [*self.lags, *(1.15 * path["lag"] for path in paths)]
        self.lags = (min(edges), max(edges))
        self.widget.setXRange(*self.lags)


class DopplerMap:
    """The recent taps' power against delay and Doppler, in dB against the strongest."""

    def __init__(self) -> None:
        self.widget = _plot("Delay against Doppler", "samples after the delay", "Doppler (Hz)")
        self.image = pyqtgraph.ImageItem(axisOrder="row-major")
        self.widget.addItem(self.image)
        scale = pyqtgraph.ColorBarItem(
            (MAP_FLOOR_DB, 0), width=10, colorMap="viridis", interactive=False
        )
        scale.setImageItem(self.image, insert_in=self.widget.getPlotItem())

    def show(self, taps: np.ndarray, rate_hz: float, lags: tuple[float, float]) -> None:
        if not taps.any():
            return self.image.clear()
        doppler_hz, power = delay_doppler(taps, rate_hz)
        step = rate_hz / len(taps)
        self.image.setImage(10 * np.log10(power / power.max() + 1e-20), autoLevels=False)
        self.image.setRect(LAGS[0] - 0.5, doppler_hz[0] - step / 2, len(LAGS), rate_hz)
        shown = lags[0] - MAP_MARGIN, lags[1] + MAP_MARGIN
        self.widget.setRange(xRange=shown, yRange=(-rate_hz / 2, rate_hz / 2), padding=0)


def _plot(title: str, across: str, up: str) -> "pyqtgraph.PlotWidget":
    plot = pyqtgraph.PlotWidget(title=title, labels={"bottom": across, "left": up})
    plot.showGrid(x=True, y=True, alpha=0.2)
    for side in ("bottom", "left"):
        plot.getAxis(side).enableAutoSIPrefix(False)
    return plot


def show(session: Session, meters: Sequence[LiveMeter], on_poll: Callable[[], None]) -> None:
    """Run the session until it ends or the window is closed."""
    application = QtWidgets.QApplication.instance() or QtWidgets.QApplication(["fd_loopback"])
    window = Window(session, meters)

    def tick() -> None:
        try:
            if session.poll():
                on_poll()
                window.refresh()
                return
        except Exception as error:  # PyQt would abort the process, and the recordings with it
            session.error = error
        application.quit()

    timer = QtCore.QTimer()
    timer.timeout.connect(tick)
    window.show()
    with session.running():
        timer.start(REFRESH_MS)
        application.exec_()
        timer.stop()
    window.close()
