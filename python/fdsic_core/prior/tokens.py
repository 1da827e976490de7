"""What the transformer reads: the examples, and a token for what a solve learned of each part."""

from typing import NamedTuple

import numpy as np

from fdsic_core.filters.basis import SIZE, Array
from fdsic_core.prior import coordinates as co
from fdsic_core.prior.atoms import MEMBERS, SPAN, TOKEN_OF, TOKENS, Radio
from fdsic_core.prior.context import SUMMARY, Context
from fdsic_core.prior.solve import Solution, apply, host

PAST = 5  # features that compare a warm start with the cold one
FEATURES = {"parts": 11, "examples": 8, "summary": SUMMARY + 5 + PAST}
_SIZES = MEMBERS.sum(axis=0)
_ALONE = np.flatnonzero(_SIZES[TOKEN_OF[:-1]] == 1)


class Seen(NamedTuple):
    """A solve's statistics for each variance, the noise's last: (batch, atoms + 1)."""

    log_variance: np.ndarray
    energy: np.ndarray  # |z|², and the residual's
    learned: np.ndarray  # the degrees of freedom that it took from the data
    log_second_moment: np.ndarray  # of z under the posterior
    weights: np.ndarray  # z
    log_noise: np.ndarray  # (batch,) the noise power that the residual suggests
    samples: np.ndarray  # (batch,)


def observe(solution: Solution, log_variance: np.ndarray, count: np.ndarray) -> Seen:
    variance = np.exp(log_variance)
    spare = np.maximum(count - solution.learned.sum(axis=1), 1e-6)
    energy = np.column_stack([abs(solution.weights) ** 2, solution.residual])
    learned = np.column_stack([solution.learned, spare])
    moment = energy + variance * (1 - learned + 1e-9)
    moment[:, -1] = noise = (solution.residual + variance[:, -1] / 2) / (spare + 0.5)
    return Seen(
        log_variance, energy, learned, np.log(moment), solution.weights, np.log(noise), count
    )


def encode(
    stage: int,
    context: Context,
    seen: Seen,
    theta: Array,
    radio: Radio,
    past: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """The transformer's inputs. None of them depends on the phase or the scale of tx or rx."""
    theta, batch = host(theta), len(seen.samples)
    radio = Radio(*map(host, radio))
    turn = np.exp(-1j * np.angle(theta[:, co.CENTRE - 1 : co.CENTRE + 2].sum(1, keepdims=True)))
    power = abs(radio.channel) ** 2
    total = power.sum(axis=1) + 1e-9
    overall = [
        seen.log_noise / 4 + 2,
        np.log(total + 1e-3),
        power[:, co.CENTRE] / total,
        np.arcsinh(power @ co.LAGS[co.LINEAR] / total),
        np.minimum(seen.learned[:, -1] / seen.samples, 1) * 2 - 1,
    ]
    past = np.zeros((batch, PAST)) if past is None else np.arcsinh(past)
    inputs = {
        "parts": _parts(seen, radio, turn),
        "examples": _examples(context.examples, theta, seen.log_noise, turn),
        "summary": np.column_stack([context.summary, *overall, past]),
    }
    inputs = {name: np.clip(value, -8, 8).astype(np.float32) for name, value in inputs.items()}
    return inputs | {"stage": np.full(batch, stage, np.int64)}


def _parts(seen: Seen, radio: Radio, turn: np.ndarray) -> np.ndarray:
    learned = seen.learned @ MEMBERS
    whitened = seen.energy * np.exp(-seen.log_variance)
    ratio = (whitened @ MEMBERS + 1e-12) / learned  # near 1 where the prior fits the data
    level = seen.log_variance @ MEMBERS / _SIZES
    capped = np.minimum(learned, 2048)
    strongest = np.zeros_like(learned)
    each = whitened / (seen.learned + 1e-3)
    np.maximum.at(strongest.T, TOKEN_OF, each.T)

    value = np.zeros((len(level), TOKENS), complex)
    weights = seen.weights.copy()
    weights[:, SPAN["echo"]] *= turn
    weights[:, SPAN["amplifier"]] = radio.amplifier
    weights[:, co.DC] = abs(weights[:, co.DC].copy())  # see `screening._clean`
    value[:, TOKEN_OF[_ALONE]] = weights[:, _ALONE]
    fitted = level + np.log(ratio)
    features = [
        level / 5 + 2,
        fitted / 5 + 2,
        (fitted - (seen.log_noise - np.log(seen.samples))[:, None]) / 5,
        np.log(capped + 1e-6) / 3,
        np.minimum(learned / _SIZES, 1) * 2 - 1,
        np.log(np.maximum(1 - learned / _SIZES, 1e-6)) / 4,
        np.log(ratio + 1e-3) / 2,
        np.arcsinh((ratio - 1) * np.sqrt(capped)) / 2,
        np.log1p(strongest) / 2,
        np.arcsinh(100 * value.real) / 2,
        np.arcsinh(100 * value.imag) / 2,
    ]
    return np.stack(features, axis=-1)


def _examples(
    rows: np.ndarray, theta: np.ndarray, log_noise: np.ndarray, turn: np.ndarray
) -> np.ndarray:
    before, x, after = (rows[..., co.CENTRE + k].copy() for k in (-1, 0, 1))
    rx = rows[..., SIZE] - theta[:, co.DC, None]
    residual = rows[..., SIZE] - apply(rows[..., :SIZE], theta)
    derotate = np.exp(-1j * np.angle(x)) * turn
    residual = residual * derotate * np.exp(-log_noise / 2)[:, None]
    error = 10 * (rx * derotate - abs(x))
    steps = [4 * (abs(near) - abs(x)) for near in (before, after)]
    features = [residual.real, residual.imag, 2 * abs(residual) - 2, error.real, error.imag, *steps]
    return np.stack([2 * abs(x) - 2, *np.arcsinh(features)], axis=-1)
