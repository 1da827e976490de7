"""What the transformer reads: the examples, and a token for what a solve learned of each part."""

from typing import NamedTuple

import numpy as np

from fdsic_core.filters.basis import Array
from fdsic_core.prior.atoms import Atoms, Factors
from fdsic_core.prior.context import SUMMARY, Context
from fdsic_core.prior.solve import Solution, apply, host

PAST = 5  # features that compare a warm start with the cold one
FEATURES = {"parts": 11, "examples": 8, "summary": SUMMARY + 5 + PAST}


class Statistics(NamedTuple):
    """A solve's statistics for each variance, the noise's last: (batch, atoms + 1)."""

    log_variance: np.ndarray
    energy: np.ndarray  # |z|², and the residual's
    learned: np.ndarray  # the degrees of freedom that it took from the data
    log_second_moment: np.ndarray  # of z under the posterior
    weights: np.ndarray  # z
    log_noise: np.ndarray  # (batch,) the noise power that the residual suggests
    samples: np.ndarray  # (batch,)


def observe(solution: Solution, log_variance: np.ndarray, count: np.ndarray) -> Statistics:
    variance = np.exp(log_variance)
    spare = np.maximum(count - solution.learned.sum(axis=1), 1e-6)
    energy = np.column_stack([abs(solution.weights) ** 2, solution.residual])
    learned = np.column_stack([solution.learned, spare])
    moment = energy + variance * (1 - learned + 1e-9)
    moment[:, -1] = noise = (solution.residual + variance[:, -1] / 2) / (spare + 0.5)
    return Statistics(
        log_variance, energy, learned, np.log(moment), solution.weights, np.log(noise), count
    )


def encode(
    atoms: Atoms,
    stage: int,
    context: Context,
    stats: Statistics,
    theta: Array,
    point: Factors,
    past: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """The transformer's inputs. None of them depends on the phase or the scale of tx or rx."""
    theta, batch, centre = host(theta), len(stats.samples), atoms.shape.centre
    point = Factors(*map(host, point))
    turn = np.exp(-1j * np.angle(theta[:, centre - 1 : centre + 2].sum(1, keepdims=True)))
    power = abs(point.channel) ** 2
    total = power.sum(axis=1) + 1e-9
    overall = [
        stats.log_noise / 4 + 2,
        np.log(total + 1e-3),
        power[:, centre] / total,
        np.arcsinh(power @ np.arange(-centre, centre + 1) / total),
        np.minimum(stats.learned[:, -1] / stats.samples, 1) * 2 - 1,
    ]
    past = np.zeros((batch, PAST)) if past is None else np.arcsinh(past)
    inputs = {
        "parts": _parts(atoms, stats, point, turn),
        "examples": _examples(centre, context.examples, theta, stats.log_noise, turn),
        "summary": np.column_stack([context.summary, *overall, past]),
    }
    inputs = {name: np.clip(value, -8, 8).astype(np.float32) for name, value in inputs.items()}
    return inputs | {"stage": np.full(batch, stage, np.int64)}


def _parts(atoms: Atoms, stats: Statistics, point: Factors, turn: np.ndarray) -> np.ndarray:
    members, sizes = atoms.members, atoms.members.sum(axis=0)
    learned = stats.learned @ members
    whitened = stats.energy * np.exp(-stats.log_variance)
    ratio = (whitened @ members + 1e-12) / learned  # near 1 where the prior fits the data
    level = stats.log_variance @ members / sizes
    capped = np.minimum(learned, 2048)
    strongest = np.zeros_like(learned)
    each = whitened / (stats.learned + 1e-3)
    np.maximum.at(strongest.T, atoms.token_of, each.T)

    value = np.zeros((len(level), atoms.tokens), complex)
    weights = stats.weights.copy()
    weights[:, atoms.span["echo"]] *= turn
    weights[:, atoms.span["amplifier"]] = point.amplifier
    dc = atoms.shape.size - 1
    weights[:, dc] = abs(weights[:, dc].copy())  # for the copy, see `cleaning.clean`
    alone = np.flatnonzero(sizes[atoms.token_of[:-1]] == 1)
    value[:, atoms.token_of[alone]] = weights[:, alone]
    fitted = level + np.log(ratio)
    features = [
        level / 5 + 2,
        fitted / 5 + 2,
        (fitted - (stats.log_noise - np.log(stats.samples))[:, None]) / 5,
        np.log(capped + 1e-6) / 3,
        np.minimum(learned / sizes, 1) * 2 - 1,
        np.log(np.maximum(1 - learned / sizes, 1e-6)) / 4,
        np.log(ratio + 1e-3) / 2,
        np.arcsinh((ratio - 1) * np.sqrt(capped)) / 2,
        np.log1p(strongest) / 2,
        np.arcsinh(100 * value.real) / 2,
        np.arcsinh(100 * value.imag) / 2,
    ]
    return np.stack(features, axis=-1)


def _examples(
    centre: int, rows: np.ndarray, theta: np.ndarray, log_noise: np.ndarray, turn: np.ndarray
) -> np.ndarray:
    before, x, after = (rows[..., centre + k].copy() for k in (-1, 0, 1))
    rx = rows[..., -1] - theta[:, -1, None]
    residual = rows[..., -1] - apply(rows[..., :-1], theta)
    derotate = np.exp(-1j * np.angle(x)) * turn
    residual = residual * derotate * np.exp(-log_noise / 2)[:, None]
    error = 10 * (rx * derotate - abs(x))
    steps = [4 * (abs(near) - abs(x)) for near in (before, after)]
    features = [residual.real, residual.imag, 2 * abs(residual) - 2, error.real, error.imag, *steps]
    return np.stack([2 * abs(x) - 2, *np.arcsinh(features)], axis=-1)
