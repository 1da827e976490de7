"""NMSE against the number of calibration samples, for any calibrators on any captures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from fdsic_core.errors import InputError
from fdsic_core.filters.filter import Calibrator, NoFilterError
from fdsic_core.filters.window import Window, cut_window, estimate_alpha
from tqdm import tqdm

from fdsic_train.captures import Capture, Captures

SCORED = 512  # samples after each calibration
MOST_EXAMPLES = 1 << 16

Curves = dict[str, list[float]]  # name → NMSE in dB at each K


def strided_window(tx: np.ndarray, rx: np.ndarray, stride: int, margin: int) -> Window:
    """K examples, `stride` apart, under unit-power tx with margins. The rx between is withheld."""
    examples = stride * np.arange(len(rx))
    alpha = estimate_alpha(tx[examples + margin], rx, 1.0)
    sparse = np.full(examples[-1] + 1, np.nan, np.complex64)
    sparse[examples] = rx / alpha
    shown = examples[:: -(-len(rx) // 128)]
    return Window(tx[: len(sparse) + 2 * margin], sparse, 1.0, shown, stride, alpha)


def predict(calibrator: Calibrator, window: Window, tx: np.ndarray) -> np.ndarray:
    """From this window alone, the interference under tx. A refusal leaves rx as it is."""
    calibrator.forget()
    try:
        return calibrator.calibrate(window).predict(tx)
    except NoFilterError:
        return np.zeros(len(tx), complex)


def evaluate(
    calibrators: Mapping[str, Calibrator],
    captures: Captures,
    examples: Sequence[int],
    trials: int,
    consecutive: bool = False,
) -> dict[str, Curves]:
    """Each device's curves, from the test part of its captures. All models get the same samples."""
    if trials < 1 or not all(1 <= k <= MOST_EXAMPLES for k in examples):
        raise InputError(f"--trials must be at least 1, and --examples from 1 to {MOST_EXAMPLES}.")
    for capture in captures.all:
        most = (capture.room("test") - SCORED - capture.margin) // (
            1 if consecutive else capture.stride
        )
        if most < max(examples):
            raise InputError(
                f"The last fifth of {capture.name} has room for {most} examples, not "
                f"{max(examples)}. Give smaller --examples."
            )
    devices: dict[str, list[Capture]] = {}
    for capture in captures.all:
        devices.setdefault(capture.device, []).append(capture)
    curves = {}
    with tqdm(total=len(devices) * trials, unit="trial", disable=None) as bar:
        for device, own in devices.items():
            rng, ratios = np.random.default_rng(0), []
            for capture in np.resize(rng.permutation(len(own)), trials):
                ratios.append(_trial(calibrators, own[capture], examples, consecutive, rng))
                bar.update()
            nmse_db = 10 * np.log10(np.mean(ratios, 0))
            curves[device] = dict(zip(calibrators, nmse_db.tolist(), strict=True))
    return curves


def _trial(
    calibrators: Mapping[str, Calibrator],
    capture: Capture,
    examples: Sequence[int],
    consecutive: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Residual over rx's variance, (calibrators, examples): DC is not counted as cancelled."""
    stride, margin = 1 if consecutive else capture.stride, capture.margin
    tx, rx = capture.span(rng, stride * max(examples) + margin + SCORED, "test")
    later, scored = tx[-SCORED - 2 * margin :], rx[-SCORED:]
    ratios = np.empty((len(calibrators), len(examples)))
    for column, k in enumerate(examples):
        if consecutive:
            window = cut_window(tx, np.pad(rx, margin), margin, k, margin=margin)
            window = replace(window, tx_power=1.0)
        else:
            window = strided_window(tx, rx[: stride * k : stride], stride, margin)
        for row, calibrator in enumerate(calibrators.values()):
            residual = scored - predict(calibrator, window, later)[margin:-margin]
            ratios[row, column] = np.mean(np.abs(residual) ** 2) / np.var(scored)
    return ratios


def table(examples: Sequence[int], curves: Mapping[str, Curves]) -> str:
    lines = []
    for device, own in curves.items():
        heading = f"{device}: NMSE in dB, K ="
        width = max(len(heading), *map(len, own))
        lines.append(heading.ljust(width) + "".join(f"{k:7}" for k in examples))
        lines += [name.ljust(width) + "".join(f"{v:7.1f}" for v in own[name]) for name in own]
        lines.append("")
    return "\n".join(lines).rstrip()
