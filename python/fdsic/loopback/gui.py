"""The loopback app's window. It only reads the meter, so drawing can never stall the radio."""

import os
import sys
from collections.abc import Callable

import numpy as np
from fdsic_core.errors import InputError
from scipy import fft

from .meter import SNAPSHOT, Meter
from .report import LIVE_S, one_line, report
from .session import Session

try:
    from PyQt5 import QtCore, QtWidgets  # isort: skip  (first, so that pyqtgraph uses this Qt)
    import pyqtgraph
except ImportError as error:
    raise InputError(
        "--gui needs PyQt5 and pyqtgraph (apt: python3-pyqtgraph; conda: gnuradio-qtgui pyqtgraph)"
    ) from error

BINS = 512
REFRESH_MS = 150
COLOURS = {"received": "#d62728", "after cancellation": "#1f77b4"}


def check_display() -> None:
    """Qt would abort the process."""
    names = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    if sys.platform == "linux" and not any(os.environ.get(name) for name in names):
        raise InputError("--gui needs a display; use ssh -X, or leave --gui out")


class Window(QtWidgets.QWidget):
    def __init__(self, session: Session, meter: Meter) -> None:
        super().__init__()
        self._session, self._meter = session, meter
        radio, canceller = session.radio, session.canceller
        self.setWindowTitle(f"Full-duplex loopback: {radio.name}")
        self.resize(900, 640)
        pyqtgraph.setConfigOptions(background="w", foreground="k")

        spectra = _plot("Spectrum", "frequency (MHz)", "dBFS in each bin")
        spectra.addLegend(offset=(-10, 10))
        self._spectra = [spectra.plot(name=name, pen=colour) for name, colour in COLOURS.items()]
        self._frequency_mhz = (
            fft.fftshift(radio.center_hz + fft.fftfreq(BINS) * radio.rate_hz) / 1e6
        )
        spectra.setYRange(-115, -20)
        history = _plot("Cancellation", "time (s)", "rx over residual (dB)")
        history.setYRange(0, 60)
        self._history = history.plot(pen=COLOURS["after cancellation"])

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
        layout = QtWidgets.QVBoxLayout(self)
        layout.addWidget(spectra, stretch=3)
        layout.addWidget(history, stretch=2)
        layout.addLayout(controls)

    def refresh(self) -> None:
        self.status.setText(one_line(report(self._session, self._meter, LIVE_S)))
        self._history.setData(*self._meter.history())
        recent = self._meter.snapshot()
        if recent.shape[1] == SNAPSHOT and np.isfinite(recent).all():
            taper = np.blackman(BINS)
            power = np.abs(fft.fft(recent.reshape(2, -1, BINS) * taper)) ** 2
            power = power.mean(axis=1) / (BINS * np.sum(taper**2))
            for curve, row in zip(self._spectra, power, strict=True):
                curve.setData(self._frequency_mhz, 10 * np.log10(fft.fftshift(row) + 1e-20))


def _plot(title: str, across: str, up: str) -> "pyqtgraph.PlotWidget":
    plot = pyqtgraph.PlotWidget(title=title, labels={"bottom": across, "left": up})
    plot.showGrid(x=True, y=True, alpha=0.2)
    for side in ("bottom", "left"):
        plot.getAxis(side).enableAutoSIPrefix(False)
    return plot


def show(session: Session, meter: Meter, on_poll: Callable[[], None]) -> None:
    """Run the session until it ends or the window is closed."""
    application = QtWidgets.QApplication.instance() or QtWidgets.QApplication(["fd_loopback"])
    window = Window(session, meter)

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
