"""Run the paper's model: one pass over the context, and then any number of queries."""

from collections.abc import Callable

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.filters.window import estimate_alpha
from fdsic_core.model_file import Model
from fdsic_core.paper.compiling import Calibration, CompilingCalibrator
from fdsic_core.paper.tokens import tokens
from fdsic_core.parallel import map_batches

QUERY_BATCH = 512  # keeps the activations in the CPU's cache


class DirectCalibrator(CompilingCalibrator):
    """`calibrate` compiles the model to a filter; `predictor` keeps it sample by sample."""

    def __init__(self, model: Model) -> None:
        self.model = model
        try:
            self.first_lag, self.taps = int(model.config["first_lag"]), int(model.config["taps"])
            self.max_examples = int(model.config["max_examples"])
            self.normalises = bool(model.config["alpha"])
            layers, heads, width = (int(model.config[k]) for k in ("layers", "heads", "width"))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{model.path} has no usable setting {error}.") from error
        self._empty = np.zeros((layers, heads, 0, width // heads), np.float32)

    def condition(self, context: np.ndarray, rx: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """From unit-power windows (K, taps) and rx (K,), the map from windows (n, taps) to rx."""
        alpha = estimate_alpha(context[:, -self.first_lag], rx, 1.0) if self.normalises else 1
        examples = tokens(context, rx / alpha)[None]
        cache = self.model.run(tokens=examples, keys=self._empty, values=self._empty)

        def ask(windows: np.ndarray) -> np.ndarray:
            inputs = {"keys": cache["new_keys"], "values": cache["new_values"]}
            inputs["tokens"] = tokens(windows)[:, None]
            return self.model.session.run(["answers"], inputs)[0].view(np.complex64).ravel()

        def answer(windows: np.ndarray) -> np.ndarray:
            batches = np.array_split(windows, max(-(-len(windows) // QUERY_BATCH), 1))
            return alpha * np.concatenate(map_batches(ask, batches), dtype=complex)

        return answer

    def learn(self, calibration: Calibration) -> Callable[[np.ndarray], np.ndarray]:
        examples = calibration.examples[-self.max_examples :]
        context = calibration.windows(examples, self.first_lag, self.taps)
        if self.normalises:
            return self.condition(context, calibration.y[examples])
        # Trained with α̂ off, it expects the gain from tx to rx that it saw then.
        gain = calibration.alpha / np.sqrt(calibration.tx_power)
        answer = self.condition(context, gain * calibration.y[examples])
        return lambda windows: answer(windows) / gain
