"""Rounds of search → trial solve → transformer → solve → move the echoes.

The transformer reads what the trial made of each pair of weights, and gives the prior of the solve.
An echo that it gives no variance is dropped, and the search may offer it again.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fdsic_core.room import radio
from fdsic_core.room.scene import EARLIEST, LATEST, Linearised, Path, Room, Scene
from fdsic_core.room.solve import Equations, Posterior, Prior

ECHO = 1 + radio.WEIGHTS // 2  # a token's role. Before it come the receiver's and a radio's.
PART_FEATURES, TOKEN_FEATURES = 8, 19
FEATURES = 4 * PART_FEATURES + TOKEN_FEATURES
MOST_ECHOES, MOST_ROUNDS = 96, 16
# In units of 1 / (2π · tx's RMS bandwidth), which is 0.55 samples for white noise.
LONGEST_STEP, SAME_ECHO = 0.7, 0.1
UNSEEN = 1.5  # an echo whose energy is below this many noise samples' is dropped

# Where the search starts: the variances of the receiver's weights, and of a radio's.
_FIRST_DB = np.r_[
    (-45, -20),
    (-32, -42, -48, -54, -58, -62, -66, -36, -10, -50, -52, -54, -56, -50, -50, -54),
    (-24, -34, -42, -48, -54, -60, -66, -44, -44, -52, -60, -66),
]
FIRST_VARIANCES = np.repeat(10 ** (_FIRST_DB / 10) / 2, 2).reshape(-1, 4)
# Factors that cancel each other would fit as well as small ones, and then run away. So a radio's
# variances stay within this factor of the first, and an echo's within these shares of rx's power.
WIDEST_RADIO, WIDEST_ECHO = 12, (0.15, 0.15, 0.015, 0.015)


class Answer(NamedTuple):
    """The transformer's outputs for one round."""

    log_variance: np.ndarray  # (tokens, 4)
    mean: np.ndarray  # (tokens, 4)
    # Logs of the error and of the residual on new samples, against what a count of the degrees of
    # freedom gives; and the log of the factor by which more rounds would lower that residual.
    outlook: np.ndarray


class Result(NamedTuple):
    """Of one round. Powers are against rx's."""

    room: Room
    paths: list[Path]
    points: list[Linearised]
    residual: np.ndarray
    noise: float
    error: float  # expected on new samples
    residual_power: float  # likewise
    leverage: float  # the degrees of freedom for each sample
    is_plain: bool = False  # whether the residual looks like a receiver's own noise


def search(scene: Scene, read: Callable[[dict[str, np.ndarray]], Answer]) -> Result:
    """The best of the rounds, which go on while the transformer expects more of them."""
    state, results = Search(scene), []
    worthwhile = min(0.012 + 6 / state.samples, 0.06)
    while state.rounds < MOST_ROUNDS:
        result = state.answer(answer := read(state.ask()))
        if state.rounds == 1 or (state.rounds < 4 and answer.outlook[2] > math.log(worthwhile)):
            continue
        # The solve was linearised, so the filter may miss by more than its residual shows.
        heard = scene.heard(result.room, result.paths).sum(0)[scene.rows] + result.room.receiver[1]
        slip = float(np.mean(abs(scene.rx - heard - result.residual) ** 2))
        error, power = result.error + slip, result.residual_power + slip
        results.append(result._replace(error=error, residual_power=power))
        if math.exp(answer.outlook[2]) + slip / result.noise < worthwhile:
            break
    best = min(results, key=lambda result: result.residual_power)
    best = results[-1] if results[-1].residual_power < 1.1 * best.residual_power else best
    return best._replace(is_plain=state.is_plain(best))


class Search:
    """The state between rounds. `ask` begins one, and `answer` ends it."""

    equations: Equations
    posterior: Posterior

    def __init__(self, scene: Scene) -> None:
        self.scene, self.samples, self._facts = scene, len(scene.rx), scene.describe()
        self._roles = np.r_[0, np.tile(np.arange(1, ECHO), len(scene.sources))]
        self._owners = np.r_[-1, np.repeat(np.arange(len(scene.sources)), ECHO - 1)]
        self._radio_ceilings = WIDEST_RADIO * FIRST_VARIANCES[self._roles]
        self._radio_ceilings[0] = 1e3  # a receiver's DC may be of any size
        self._echo_ceilings = np.outer(np.exp(-self._facts[:, 1]), WIDEST_ECHO)
        self._envelope = abs(scene.rx - scene.rx.mean()) ** 2 + 1e-9
        self._envelope /= self._envelope.mean()
        self.rounds, self.error, self.residual_power = 0, math.inf, math.inf

        # The strongest echoes come first, so that the first round already sees the amplifiers.
        room = scene.empty_room()
        room.receiver[1] = scene.rx.mean()
        residual = scene.rx - room.receiver[1]
        silence = [np.zeros(len(scene.band.bins), np.complex64)] * len(scene.sources)
        for _ in scene.sources:
            source, delay, gain, _ = scene.search(residual, 1)
            room = room.joined(source, delay, gain)
            room.gains[len(room.delay) - len(gain) :, 0] = abs(gain)
            self.paths = scene.paths(room, scene.linearise(room, silence))
            residual = scene.rx - scene.heard(room, self.paths).sum(0)[scene.rows]
            room.receiver[1] = residual.mean()
            residual -= room.receiver[1]
        variance = np.vstack([FIRST_VARIANCES[self._roles], _variances(room.gains[:, 0].real)])
        variance[0, 2:] += abs(room.receiver[1]) ** 2
        noise = 0.1 * float(np.var(residual)) + 1e-6
        self.room, self.estimate, self._residual = room, room, residual
        self._prior = Prior(np.zeros(variance.size), variance.ravel(), noise)

    def ask(self) -> dict[str, np.ndarray]:
        offers = min(int(0.7 * math.sqrt(self.samples)) + 2 * len(self.scene.sources) - 2, 32)
        source, delay, gain, colour = self.scene.search(self._residual, offers)
        known, self.room = len(self.room.weights), self.room.joined(source, delay, gain)
        added = _variances(gain).ravel()
        mean, variance, noise = self._prior
        prior = Prior(np.concatenate([mean, 0 * added]), np.concatenate([variance, added]), noise)
        self.points = self.scene.linearise(self.room, [path.channel for path in self.paths])
        self.equations = self.scene.equations(self.room, self.paths, self.points)
        self.posterior = self.equations.solve(prior)
        return self._tokens(known, colour)

    def answer(self, answer: Answer) -> Result:
        mean, log_variance = (v.astype(float).ravel() for v in (answer.mean, answer.log_variance))
        prior = Prior(mean, np.exp(log_variance), self.posterior.noise)
        self.posterior = posterior = self.equations.solve(prior)
        self.estimate = self.room._replace(weights=posterior.mean.view(complex).reshape(-1, 2))
        share = posterior.freedom / max(self.samples - posterior.freedom, 1) + 1e-9
        # A long window measures its own residual; the transformer corrects only short ones.
        error, residual = np.exp(answer.outlook[:2] * (1, min(1, 512 / self.samples)))
        self.error = float(posterior.noise * share * error)
        self.residual_power = float(posterior.noise * (1 + share) * residual)
        self.rounds, self._residual = self.rounds + 1, posterior.residual
        self.paths = self.scene.paths(self.estimate, self.points)
        self._move()
        levels = posterior.noise, self.error, self.residual_power, posterior.freedom / self.samples
        return Result(self.estimate, self.paths, self.points, posterior.residual, *levels)

    def is_plain(self, result: Result) -> bool:
        """Whether it leaves white noise, which is no louder in tx's band or under its peaks."""
        limit = 1 + 2.5 / math.sqrt(self.samples)
        colour = self.scene.search(result.residual, 0)[3]
        return max(colour, self._swell(result.residual)) < limit and result.error < result.noise

    def _swell(self, residual: np.ndarray) -> float:
        """How much more of the residual lies under rx's peaks than noise would put there."""
        left = abs(residual) ** 2 + 1e-30
        return float(left @ self._envelope / left.sum())

    def _move(self) -> None:
        """Turns the real part of each slope into delay, and drops or merges the needless echoes."""
        room, noise = (
            self.estimate._replace(weights=self.estimate.weights.copy()),
            self.posterior.noise,
        )
        gain, slope = room.gains.T.copy()  # for the copy, see `cleaning.clean`
        power, pace = abs(gain) ** 2 + 1e-30, 2 * np.pi * self.scene.spreads[room.source]
        turn = np.exp(1j * np.angle(gain))
        step = np.clip((slope * gain.conj()).real / power, -LONGEST_STEP, LONGEST_STEP)
        delay = np.clip(room.delay + step / pace, EARLIEST, LATEST)
        room.gains[:, 1] = (slope - step * gain) / turn
        room.gains[:, 0] = abs(gain)
        room = room._replace(delay=delay, turn=room.turn * turn)
        variance = self.posterior.prior.variance.reshape(-1, 4).copy()
        own = variance[room.first_echo :]

        order = np.lexsort((delay, room.source))
        close = (np.diff(delay[order]) * pace[order[1:]] < SAME_ECHO) & ~np.diff(
            room.source[order]
        ).astype(bool)
        for place in np.flatnonzero(close):
            weak, strong = sorted(order[place : place + 2], key=lambda k: abs(room.gains[k, 0]))
            room.gains[strong] += room.gains[weak] * room.turn[weak] / room.turn[strong]
            own[strong] += own[weak]
            room.gains[weak], order[place + 1] = 0, strong
        energy = np.sum(abs(room.gains) ** 2, axis=1) * self.samples
        most = min(MOST_ECHOES, self.samples // 4)
        kept = np.argsort(-energy)[: min(np.count_nonzero(energy > UNSEEN * noise), most)]
        pairs, self.room = room.pairs_of(kept), room.only(kept)
        mean = self.posterior.prior.mean.reshape(-1, 4)
        self._prior = Prior(mean[pairs].ravel(), variance[pairs].ravel(), noise)

    def _tokens(self, known: int, colour: float) -> dict[str, np.ndarray]:
        """None of them depends on the scale of tx or rx."""
        room, trial, first = self.room, self.posterior, self.room.first_echo
        mean, learned, assumed, variance = (
            v.reshape(-1, 4) for v in (trial.mean, trial.learned, *trial.prior[:2])
        )
        change = trial.noise / trial.prior.noise
        doubt = variance * np.maximum(1 - learned, 1e-14)
        # What the data says of each part without that part's own prior.
        alone, alone_variance = assumed + (mean - assumed) / learned, change * doubt / learned
        energy, count = mean**2 + 0.1 * doubt, learned + 0.1
        pooled = (energy[:, ::2] + energy[:, 1::2]) / (count[:, ::2] + count[:, 1::2])
        strength = mean[first:, 0] ** 2 + mean[first:, 1] ** 2 + doubt[first:, 0]
        anchor = np.vstack(
            [FIRST_VARIANCES[self._roles], np.outer(strength, (0.5, 0.5, 0.01, 0.01))]
        )
        # MacKay's update of each variance, by pairs and alone; its usual value; and its ceiling.
        ceiling = np.vstack([self._radio_ceilings, self._echo_ceilings[room.source]])
        updates = np.stack([pooled.repeat(2, axis=1), energy / count, anchor, ceiling], -1)
        updates = np.log(updates + 1e-30)
        unit, sharpness = np.sqrt(anchor), alone / np.sqrt(alone_variance)
        parts = np.stack(
            [
                np.arcsinh(sharpness) / 2,
                np.log1p(sharpness**2) / 3 - 1,
                np.arcsinh(10 * mean / unit) / 2,
                np.arcsinh(10 * doubt**0.5 / unit) / 2,
                np.log(alone_variance / anchor) / 5,
                np.log(variance / anchor) / 4,
                (updates[..., 1] - updates[..., 2]) / 4,
                2 * learned - 1,
            ],
            axis=-1,
        )
        owner = np.concatenate([self._owners, room.source])
        place = np.zeros(len(mean))
        place[first:] = room.delay * self.scene.spreads[room.source] * 2 * np.pi
        features = np.zeros((len(mean), TOKEN_FEATURES))
        features[:, :5] = self._facts[owner]
        features[:, 5:12] = (
            math.log(min(self.samples, 2048)) / 1.5 - 3.7,
            max(math.log(trial.noise) / 4 + 2, -2),
            math.log(change) / 2,
            math.log(colour),
            4 * trial.freedom / self.samples - 1,
            math.log(min(len(room.delay), 64) + 1) - 3,
            min(self.rounds, 3) - 2,
        )
        features[:, 18] = 2 * math.log(self._swell(trial.residual))
        features[known:, 12] = 1
        features[first:, 13] = np.arcsinh(room.delay / 2) / 2 - 1
        features[first:, 14] = np.log(strength) / 4 + 2
        features[first:, 15] = np.log(strength * self.samples / trial.noise + 0.1) / 3 - 1
        if len(room.delay) > 1:
            gaps = abs(place[first:, None] - place[first:]) + 1e3 * (
                room.source[:, None] != room.source
            )
            np.fill_diagonal(gaps, 1e3)
            features[first:, 16] = np.log(np.minimum(gaps.min(axis=1), 50) + 0.1) / 2
            features[first:, 17] = (
                np.log(np.exp(-np.minimum(gaps, 50) / 3) @ strength / strength + 0.01) / 4
            )
        features = np.hstack([parts.reshape(len(mean), -1), features])
        return {
            "features": np.clip(features, -6, 6).astype(np.float32),
            "updates": updates.astype(np.float32),
            "place": place.astype(np.float32),
            "role": np.concatenate([self._roles, np.full(len(room.delay), ECHO)]),
            "owner": owner,
        }


def _variances(gain: np.ndarray) -> np.ndarray:
    """Of new echoes' gains and slopes."""
    return np.outer(abs(gain) ** 2 + 1e-20, (0.5, 0.5, 0.05, 0.005))
