"""The whole canceller as one block."""

import functools
from typing import Any

import numpy as np
import pmt
from fdsic_core.channel import as_taps
from fdsic_core.options import Options

from . import extension
from .lifetime import HierBlock
from .predictor import icl_predictor


class canceller(HierBlock):
    """Removes tx (input 0) from rx (input 1). The output has rx's samples, indices and tags.

    With several channels the inputs are every tx, then every rx, and each rx has an output.
    `fdsic_core.options.Options` describes the arguments.
    """

    @functools.wraps(Options.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        options = Options(*arguments, **keywords)
        settings = options.settings()
        tx_channels, rx_channels = settings.tx_channels, settings.rx_channels
        super().__init__("canceller", inputs=tx_channels + rx_channels, outputs=rx_channels)
        self.align = extension.align.make_from(settings)
        self.capture = extension.calibration_capture.make_from(settings)
        self.subtract = extension.subtract.make_from(settings)
        self.predictors = [icl_predictor(model) for model in options.models()]

        for port in range(tx_channels + rx_channels):
            self.connect((self, port), (self.align, port), (self.subtract, port))
            self.connect((self.align, port), (self.capture, port))
        self.connect(self.capture, (self.subtract, tx_channels + rx_channels))
        for port in range(rx_channels):
            self.connect((self.subtract, port), (self, port))
        for index, predictor in enumerate(self.predictors):
            window = f"window{index}" if rx_channels > 1 else "window"
            decimator = extension.stride_decimator(settings.bandwidth)
            normalizer = extension.alpha_normalizer()
            self.msg_connect(self.capture, window, decimator, "window")
            self.msg_connect(decimator, "window", normalizer, "window")
            self.msg_connect(normalizer, "window", predictor, "window")
            self.msg_connect(predictor, "filter", self.subtract, "filter")
        self.msg_connect(self.subtract, "trigger", self.capture, "trigger")
        self.msg_connect(self.align, "backlog", self.subtract, "control")
        for name in ("control", "async_msgs"):
            self._message_in(name, self.subtract)
        for name in ("status", "channel"):
            self._message_out(name, self.subtract)
        self._rx_channels = rx_channels
        self._constructed()

    def status(self, receiver: int = 0) -> dict[str, Any]:
        """The latest status message of one receiver."""
        return pmt.to_python(self.subtract.status(receiver))

    def channel(self) -> np.ndarray:
        """Complex taps at the last sample put out: (receivers, transmitters, lags)."""
        return as_taps([pmt.to_python(self.subtract.channel(j)) for j in range(self._rx_channels)])

    def freeze(self) -> bool:
        return self.subtract.freeze()

    def bypass(self) -> bool:
        return self.subtract.bypass()

    def set_freeze(self, freeze: bool) -> None:
        self.subtract.set_freeze(bool(freeze))

    def set_bypass(self, bypass: bool) -> None:
        self.subtract.set_bypass(bool(bypass))

    def recalibrate(self) -> None:
        self.subtract.recalibrate()
