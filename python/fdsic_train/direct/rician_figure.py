"""Figure 1c: the measured amplifier through Rician multipath and I/Q imbalance."""

from collections import defaultdict
from typing import Any

import numpy as np
from fdsic_core.calibrators import open_calibrator
from fdsic_core.filters.filter import Calibrator
from fdsic_core.output.curves import plot_curves
from fdsic_core.paper.als import widely_linear_als
from fdsic_core.paper.polynomial import apply, posterior_mean
from tqdm import trange

from fdsic_train.direct import amplifier
from fdsic_train.direct.amplifier import CHANNEL_MEAN, CHANNEL_VARIANCE, Rician, RicianEpisodes
from fdsic_train.direct.episodes import nmse
from fdsic_train.direct.scoring import EXAMPLES, Scored, examples_to_reach, mean_db
from fdsic_train.evaluate import predict, strided_window
from fdsic_train.reproduction import Reproduction

LONGER = (*EXAMPLES, 256, 512, 1024)
TRIALS, BATCH, QUERIES = 512, 32, 128
IMAGE_POWER = 0.013  # the mean of |c2|² over B.3's ranges
ALS, PRIOR = "WL-ALS (Appendix C)", "prior (shipped, zero-shot)"


def figure_1c(job: Reproduction) -> dict[str, Any]:
    """Figure 1c: both model kinds against WL-ALS, on a measured amplifier with multipath"""
    model, prior = Scored(job.model("direct-rician")), open_calibrator()
    task, rng, trials = Rician(model.taps, "test"), np.random.default_rng(1), job.trials or TRIALS
    ratios: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for done in trange(0, trials, BATCH, disable=None):
        episodes = task.draw(rng, min(BATCH, trials - done), LONGER[-1], QUERIES)
        for k in LONGER:
            predictions = {ALS: _als(task, episodes, k)}
            if k in EXAMPLES:
                predictions |= {
                    "direct": model.predict(episodes.first(k)),
                    PRIOR: _calibrated(prior, task, episodes, k),
                    "ALS that knows the delay profile": _als(task, episodes, k, informed=True),
                    "genie: estimates only the channel": _genie(task, episodes, k),
                }
            for name, prediction in predictions.items():
                ratios[name][k].extend(nmse(prediction, episodes.interference))

    table = {name: np.array(list(by_k.values())) for name, by_k in ratios.items()}  # (K, trials)
    curves = {name: [mean_db(row) for row in rows] for name, rows in table.items()}
    in_db = {name: list(np.mean(10 * np.log10(rows), 1)) for name, rows in table.items()}
    plot_curves(job.out / "1c.png", LONGER, {"(1c) mean NMSE": curves, "mean of NMSE in dB": in_db})
    resampled = [
        _savings({name: [mean_db(row[pick]) for row in rows] for name, rows in table.items()})
        for pick in rng.integers(trials, size=(200, trials))
    ]
    return {
        "examples": LONGER,
        "nmse_db": curves,
        "saving": _savings(curves),
        "saving_90_percent_interval": {
            name: np.quantile([r[name] for r in resampled], (0.05, 0.95), method="nearest")
            for name in resampled[0]
        },
        "share_refused_by_prior": np.mean(table[PRIOR] == 1, 1),
        "mean_of_db": in_db,
        "saving_by_mean_of_db": _savings(in_db),
        "model": model.facts,
    }


def _savings(curves: dict[str, list[float]]) -> dict[str, float]:
    """The paper's measure: the examples that WL-ALS needs to match each at K = 128, over 128."""
    return {
        name: examples_to_reach(curve[-1], LONGER, curves[ALS]) / EXAMPLES[-1]
        for name, curve in curves.items()
        if name != ALS
    }


def _als(task: Rician, episodes: RicianEpisodes, k: int, informed: bool = False) -> np.ndarray:
    taps = amplifier.CHANNEL_TAPS + amplifier.POLYNOMIAL.taps - 1
    profile = (
        np.concatenate([CHANNEL_MEAN, 0 * CHANNEL_MEAN]),
        np.concatenate([CHANNEL_VARIANCE, IMAGE_POWER * (CHANNEL_VARIANCE + CHANNEL_MEAN**2)]),
    )
    cascade = widely_linear_als(
        amplifier.POLYNOMIAL,
        episodes.context[:, :k, :taps],
        episodes.rx[:, :k],
        task.amplifier,
        np.abs(amplifier.DRIFT * task.amplifier) ** 2,
        episodes.noise,
        profile if informed else None,
    )
    return cascade.predict(episodes.queries[..., :taps])


def _genie(task: Rician, episodes: RicianEpisodes, k: int) -> np.ndarray:
    """It is told the amplifier's true output, the I/Q imbalance and the noise power."""
    c1, c2, rx = episodes.direct, episodes.image, episodes.rx[:, :k]
    determinant = np.abs(c1) ** 2 - np.abs(c2) ** 2
    balanced = (c1.conj() * rx - c2 * rx.conj()) / determinant
    noise = episodes.noise * ((np.abs(c1) ** 2 + np.abs(c2) ** 2) / determinant**2)[:, 0]
    seen, asked = (task.output_windows(episodes.positions[:, p]) for p in np.s_[:k, -QUERIES:])
    y = apply(asked, posterior_mean(seen, balanced, CHANNEL_MEAN, CHANNEL_VARIANCE, noise))
    return c1 * y + c2 * y.conj()


def _calibrated(
    calibrator: Calibrator, task: Rician, episodes: RicianEpisodes, k: int
) -> np.ndarray:
    predictions = []
    for at, rx in zip(episodes.positions, episodes.rx, strict=True):
        window = strided_window(
            task.tx[at[0] - task.margin :], rx[:k], amplifier.STRIDE, task.margin
        )
        predictions.append(predict(calibrator, window, task.tx)[at[-QUERIES:]])
    return np.stack(predictions)
