"""From measurements to plain words: what is wrong with a pair, and what limits cancellation."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from fdsic_core.filters.window import choose_stride, measure_bandwidth
from fdsic_core.measurement.levels import Levels, decibels, finite, power_spectrum, survey
from fdsic_core.recordings import Recording

from ..echoes import EchoPath, list_echoes
from . import limits
from . import match as matching
from .drift import Drift, measure_drift
from .limits import Finding
from .match import Correction, Match
from .residual import Residual, above_residual_db, examine, followed_phase_noise_deg
from .run import Run, run_canceller
from .streams import Streams
from .timing import Timing, measure_timing, without_false_gaps

TRIAL_SAMPLES = 1 << 22
CERTAIN = 100  # a peak's significance; chance gives about 12, and the search asks for 30


@dataclass
class Diagnosis:
    """Each measurement is made when first asked for, so a quick look costs little."""

    streams: Streams
    noise: Levels | None = None  # of rx with the transmitter off

    def __post_init__(self) -> None:
        if self.streams.gaps and self.match:
            self.streams = without_false_gaps(self.streams, self.match)

    @cached_property
    def tx_levels(self) -> Levels:
        return survey(self.streams.tx)

    @cached_property
    def rx_levels(self) -> Levels:
        return survey(self.streams.rx)

    @cached_property
    def match(self) -> Match | None:
        return matching.find_match(self.streams, self.tx_levels, self.rx_levels)

    @property
    def correction(self) -> Correction:
        return self.match.correction if self.match else Correction()

    @cached_property
    def timing(self) -> Timing | None:
        return measure_timing(self.streams, self.match) if self.match else None

    @cached_property
    def drift(self) -> Drift | None:
        return measure_drift(self.run) if self.run else None

    @cached_property
    def run(self) -> Run | None:
        """What `fdsic cancel` would do. One that has just done it puts its own run here."""
        return self._try()

    @cached_property
    def linear_run(self) -> Run | None:
        """The same with no model of the amplifier."""
        return self._try(model="linear") if self.run and self.run.outcome.cancelled else None

    def _try(self, **options: Any) -> Run | None:
        if not (self.tx_levels.power and self.rx_levels.power):
            return None
        streams, first = self.streams, 0
        if (spare := streams.rx.length - TRIAL_SAMPLES) > 0:
            start, delay = (self.match.start, self.match.delay) if self.match else (0, 0)
            first = min(start, spare)
            streams = streams.excerpt(first, TRIAL_SAMPLES, delay)
        return run_canceller([[streams]], [self.correction], first, **options)[0]

    @property
    def holds_still(self) -> bool:
        """Whether rx has tx at one delay throughout. If not, tx at another is no echo."""
        return not (self.timing and (self.timing.jumps or self.timing.slide))

    @cached_property
    def residual(self) -> Residual | None:
        if self.run is None or not self.run.outcome.cancelled:
            return None
        timed = self.holds_still and self.match is not None and not self.match.ambiguous
        return examine(self.run, self.noise, self.rx_levels, timed)

    @cached_property
    def phase_noise_deg(self) -> float:
        """The canceller smooths the fast part, and the slow part shows as drift."""
        if self.run is None or not self.holds_still:
            return 0.0
        fast = followed_phase_noise_deg(self.run.outcome)
        less, more = sorted([fast, self.drift.phase_jitter_deg if self.drift else 0])
        both = math.sqrt(more**2 + less**2 / 2)  # each holds what changes from frame to frame
        return both if above_residual_db(both, self.run.outcome) > -10 else 0.0

    @property
    def echoes(self) -> list[EchoPath]:
        if self.run is None or self.residual is None:
            return []
        unsteady = not self.holds_still or self.phase_noise_deg > 0
        return list_echoes(self.run.outcome.status, unsteady)

    @property
    def linear_db(self) -> float | None:
        return self.linear_run.outcome.cancellation_db if self.linear_run else None

    def faults(self) -> list[Finding]:
        """What is wrong with the recordings themselves."""
        if self.match is None or self.timing is None:
            # The canceller searches all along, so it may find a tx that the excerpts lack.
            return [] if self.run and self.run.outcome.cancelled else [self._why_unmatched()]
        found = []
        if self.correction.conjugated:
            text = "I and Q are swapped, or the signal is conjugated, in one of the two recordings"
            found.append(Finding("conjugated", text))
        if frequency := self.correction.frequency:
            rate_hz = self.streams.rate_hz
            size = (
                f"{frequency * rate_hz:+.5g} Hz" if rate_hz else f"{frequency:+.4g} cycles a sample"
            )
            found.append(
                Finding("frequency_offset", f"rx has a frequency offset of {size} from tx")
            )
        if ppm := self.timing.clock_offset_ppm:
            text = f"tx and rx have different sample rates, by {ppm:+.3g} ppm, so the delay slides"
            found.append(Finding("sample_rates", text))
        if jumps := self.timing.jumps:
            again = f", and at least {len(jumps) - 1} more time(s)" * (len(jumps) > 1)
            why = "tx underflowed, or its recording" if jumps[0].size > 0 else "rx"
            text = (
                f"the delay jumps by {jumps[0].size:+} samples before rx sample "
                f"{jumps[0].before:,}{again}, as it does where {why} lost samples"
            )
            found.append(Finding("lost_samples", text))
        if clipped := self.rx_levels.clipped:
            text = f"rx is clipped in {100 * clipped:.2g} % of its samples"
            found.append(Finding("clipping", text))
        return found + self._swapped(self.match)

    def impairments(self) -> list[Finding]:
        """What the radio and its surroundings add, whether or not it sets the limit."""
        if self.run is None or self.residual is None:
            return []
        texts = limits.measured(self.residual)
        # A mover is believed only if it is not the main path, and is 10 dB above what is left.
        least_db = 10 - self.run.outcome.cancellation_db
        movers = [db for lag, db, hz in self.echoes if lag and hz and db > least_db]
        if movers:
            texts["moving_echoes"] = (
                f"{len(movers)} moving echo(es), up to {max(movers):.0f} dB, which are followed"
            )
        if degrees := self.phase_noise_deg:
            followed = ", which is followed" * (above_residual_db(degrees, self.run.outcome) > 1)
            texts["phase_noise"] = f"{degrees:.2g}° RMS of phase noise{followed}"
        return [Finding(cause, text) for cause, text in texts.items()]

    def limit(self) -> Finding:
        """What keeps cancellation from going further."""
        if self.run and self.residual:
            return limits.limit(self.residual, self.noise, self._share_at_jumps(self.run))
        if (
            self.run
            and self.match
            and not (self.run.outcome.cancelled or self.run.outcome.unscored)
        ):
            reason = self.run.outcome.status["reason"] or "the cause is not known"
            return Finding("not_cancelled", f"nothing is cancelled: {reason}")
        if self.match is None and (faults := self.faults()):
            return faults[0]
        return Finding("too_short", "too few samples were scored to say more")

    def _share_at_jumps(self, run: Run) -> float:
        """Of the residual, that which is hardly cancelled and within a probe of a jump."""
        out, near = run.outcome.out, np.zeros(len(run.outcome.out.counts), bool)
        edges = run.first + out.edges
        for after, before, _ in self.timing.jumps if self.timing else []:
            near |= (edges[1:] > after) & (edges[:-1] < 2 * before - after)
        near &= out.powers() > 0.1 * run.outcome.rx.variances()
        energies = out.energies[run.outcome.scored]
        return float(energies @ near[run.outcome.scored] / energies.sum())

    def report(self) -> dict[str, Any]:
        """Every figure, with None for what could not be measured. Levels are in dB against 1.0."""
        match, drift, timing, rate_hz = self.match, self.drift, self.timing, self.streams.rate_hz
        sent = finite(self.streams.tx.read(self.tx_levels.loud_at, matching.PROBE))
        heard = len(sent) > 1 and self.tx_levels.power > 0
        outcome = self.run.outcome if self.run and (match or self.run.outcome.cancelled) else None
        first = self.run.first if self.run else 0
        timed = timing and len(timing.delay) and (timing.clock_offset_ppm or not timing.slide)
        return {
            "tx": describe_levels(self.streams.tx, self.tx_levels),
            "rx": describe_levels(self.streams.rx, self.rx_levels),
            "rate_hz": rate_hz,
            "delay": match and match.delay,
            "delay_certainty": match and _certainty(match),
            "correlation": match and math.sqrt(match.coherence),
            "next_correlation": match and math.sqrt(match.coherence * min(match.rival, 1)),
            "bandwidth": measure_bandwidth(sent) if heard else None,
            "stride": choose_stride(sent) if heard else None,
            "frequency_offset_hz": match and rate_hz and match.correction.frequency * rate_hz,
            "gain_drift_db": drift and drift.gain_range_db,
            "phase_drift_deg": drift and drift.phase_range_deg,
            "clock_offset_ppm": timing.clock_offset_ppm if timing and timed else None,
            "linear_db": self.linear_db,
            "nonlinear_db": outcome and outcome.cancellation_db,
            "span": outcome and [first + sample for sample in outcome.span],
            "whole_db": outcome and outcome.whole_db,
            "tried_samples": outcome and int(outcome.rx.edges[-1]),
            **self._residual_report(),
            "limit": self.limit()._asdict(),
            "faults": [fault._asdict() for fault in self.faults()],
            "impairments": [impairment._asdict() for impairment in self.impairments()],
        }

    def _residual_report(self) -> dict[str, Any]:
        if (residual := self.residual) is None:
            keys = ("noise_floor_db", "phase_noise_deg", "transmitter_noise_db", "far_echo")
            return {"echoes": [], **dict.fromkeys(keys)}
        far = None
        if residual.echo and (level_db := limits.far_echo_db(residual)) is not None:
            far = {"lag": residual.echo.lag, "level_db": level_db}
        return {
            "echoes": [
                # Without a sample rate, a Doppler has no unit.
                {"lag": lag, "level_db": level_db, "moving": bool(hz)}
                | {"doppler_hz": hz if self.streams.rate_hz or not hz else None}
                for lag, level_db, hz in self.echoes
            ],
            "far_echo": far,
            "noise_floor_db": decibels(residual.floor) if residual.floor else None,
            "phase_noise_deg": self.phase_noise_deg,
            "transmitter_noise_db": limits.transmitter_noise_db(residual),
        }

    def _why_unmatched(self) -> Finding:
        sides = (("rx", self.streams.rx, self.rx_levels), ("tx", self.streams.tx, self.tx_levels))
        for name, recording, _ in sides:
            if recording.length == 0:
                return Finding("empty", f"{name} is empty")
        for name, recording, levels in sides:
            if recording.length < matching.SHORTEST:
                text = f"{name} is too short to learn from: {recording.length} sample(s)"
                return Finding("too_short", text)
            if levels.power <= 1e-12 * abs(levels.dc) ** 2:
                return Finding("silent", f"{name} is silent: it holds no signal")
        if ratio := matching.find_rate_ratio(self.streams, self.tx_levels, self.rx_levels):
            text = (
                f"tx and rx have different sample rates: rx's is {float(ratio):.5g} times tx's; "
                "resample tx to rx's rate"
            )
            return Finding("sample_rates", text)
        text = (
            f"tx and rx look unrelated: no delay up to ±{matching.FAR:,} samples correlates them; "
            "check that they come from one run, at one sample rate and in the right format"
        )
        return Finding("unrelated", text)

    def _swapped(self, match: Match) -> list[Finding]:
        """A radio adds noise and distortion around what it sends, and hears it afterwards."""
        tx_range_db, rx_range_db = map(_dynamic_range_db, match.pair(self.streams, 0))
        cleaner_db = rx_range_db - tx_range_db
        leads = match.delay < 0 and not match.ambiguous
        if cleaner_db > 3 and match.delay <= 0 and tx_range_db > 10:
            evidence = f"rx leads tx by {-match.delay:,} samples and " if leads else "rx "
            text = (
                f"tx and rx look swapped: {evidence}has a floor {cleaner_db:.0f} dB cleaner "
                "than tx's; try exchanging --tx and --rx"
            )
            return [Finding("swapped", text)]
        if leads:
            text = (
                f"rx leads tx by {-match.delay:,} samples: either its recording began later, "
                "or tx and rx are swapped"
            )
            return [Finding("rx_leads", text)]
        return []


def _dynamic_range_db(samples: np.ndarray) -> float:
    """How far the emptier part of the spectrum lies below the mean. An edge to silence fills it."""
    spectrum = power_spectrum(np.where(samples != 0, samples, np.nan))
    return decibels(spectrum.mean()) - decibels(np.quantile(spectrum, 0.15))


def _certainty(match: Match) -> str:
    if match.ambiguous:
        return "ambiguous"  # tx repeats, or is too narrow to time
    return "certain" if match.significance > CERTAIN else "likely"


def describe_levels(recording: Recording, levels: Levels) -> dict[str, Any]:
    return {
        "file": recording.name,
        "format": recording.format,
        "samples": recording.length,
        "power_db": decibels(levels.power) if levels.power else None,
        "dc_db": decibels(abs(levels.dc) ** 2) if levels.dc else None,
        "peak": levels.peak,
        "clipped": levels.clipped,
    }
