"""From measurements to plain words: what is wrong with a pair, and what limits cancellation."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from fdsic_core.diagnosis import match as matching
from fdsic_core.diagnosis.drift import Drift, measure_drift
from fdsic_core.diagnosis.levels import Levels, decibels, finite, survey
from fdsic_core.diagnosis.match import Match
from fdsic_core.diagnosis.reach import FEWEST, Reach, measure_reach
from fdsic_core.filters.window import choose_stride, measure_bandwidth
from fdsic_core.recordings import Recording


class Finding(NamedTuple):
    cause: str  # a key for programs
    message: str


@dataclass
class Diagnosis:
    """Each measurement is made when first asked for, so a quick look costs little."""

    tx: Recording
    rx: Recording
    rate_hz: float | None = None

    @cached_property
    def tx_levels(self) -> Levels:
        return survey(self.tx)

    @cached_property
    def rx_levels(self) -> Levels:
        return survey(self.rx)

    @cached_property
    def match(self) -> Match | None:
        return matching.find_match(self.tx, self.rx, self.tx_levels, self.rx_levels)

    @cached_property
    def drift(self) -> Drift | None:
        return measure_drift(self.tx, self.rx, self.match) if self.match else None

    @cached_property
    def reach(self) -> Reach | None:
        return measure_reach(self.tx, self.rx, self.match) if self.match else None

    def faults(self) -> list[Finding]:
        """What is wrong with the recordings themselves."""
        if self.match is None or self.drift is None:
            return [self._why_unmatched()]
        found = []
        if self.match.conjugated:
            text = "I and Q are swapped, or the signal is conjugated, in one of the two recordings"
            found.append(Finding("conjugated", text))
        if self.match.frequency:
            text = f"rx has a frequency offset of {self.frequency_text()} from tx"
            found.append(Finding("frequency_offset", text))
        timeable = self.tx_levels.occupied > 0.05  # a tone fits any delay
        if timeable and (ppm := self.drift.clock_offset_ppm):
            text = (
                f"tx and rx have different sample rates, by {ppm:+.3g} ppm, so the delay slides; "
                "resample one, or run both from one clock"
            )
            found.append(Finding("sample_rates", text))
        if timeable and (jump := self.drift.jump):
            text = (
                f"the delay jumps by {jump[1]:+} samples before rx sample {jump[0]:,}: "
                "one recording lost samples there"
            )
            found.append(Finding("lost_samples", text))
        if self.rx_levels.clipped:
            text = (
                f"rx is clipped in {100 * self.rx_levels.clipped:.2g} % of its samples; "
                "lower the receive gain or add attenuation"
            )
            found.append(Finding("clipping", text))
        return found + self._swapped(self.match)

    def limit(self) -> Finding:
        """What keeps cancellation from going further."""
        for fault in self.faults():
            if fault.cause not in ("conjugated", "frequency_offset", "rx_leads"):
                return fault
        reach = self.reach
        if reach is None:
            text = f"the recordings are too short: they share under {FEWEST} usable samples"
            return Finding("too_short", text)
        if reach.nonlinear_db > 70:
            return Finding("precision", "numerical precision: rx has no noise to speak of")
        if reach.echo_share > 0.1:
            text = f"an echo {reach.echo_lag:+} samples from the main path, beyond the filter's ±32"
            return Finding("echo", text)
        if reach.wander_share > 0.25:
            text = "drift, which tracking follows, or phase noise, which needs a shared oscillator"
            return Finding("phase_noise", text)
        if reach.peak_share > 0.35:
            text = "distortion or noise that grows with tx's peaks; lower the transmit level"
            return Finding("distortion", text)
        if reach.noise is not None and reach.residual < 2 * reach.noise:
            return Finding("noise", "the noise floor, which is within 3 dB")
        text = "a signal that tx does not explain: a remote transmitter, or noise"
        return Finding("other_signal", text)

    def frequency_text(self) -> str:
        frequency = self.match.frequency if self.match else 0.0
        if self.rate_hz is None:
            return f"{frequency:+.4g} cycles a sample"
        return f"{frequency * self.rate_hz:+.5g} Hz"

    def report(self) -> dict[str, Any]:
        """Every figure, with None for what could not be measured. Levels are in dB against 1.0."""
        match, drift, reach = self.match, self.drift, self.reach
        sent = finite(self.tx.read(self.tx_levels.loud_at, matching.PROBE))
        heard = len(sent) > 1 and self.tx_levels.power > 0
        drifting = drift if drift and len(drift.sample) > 1 else None
        return {
            "tx": _describe(self.tx, self.tx_levels),
            "rx": _describe(self.rx, self.rx_levels),
            "rate_hz": self.rate_hz,
            "delay": match and match.delay,
            "delay_certainty": match and _certainty(match),
            "correlation": match and math.sqrt(match.coherence),
            "next_correlation": match and math.sqrt(match.coherence * match.rival),
            "bandwidth": measure_bandwidth(sent) if heard else None,
            "stride": choose_stride(sent) if heard else None,
            "frequency_offset_hz": match and self.rate_hz and match.frequency * self.rate_hz,
            "gain_drift_db": drifting and drifting.gain_range_db,
            "phase_drift_deg": drifting and drifting.phase_range_deg,
            "clock_offset_ppm": drifting and drifting.clock_offset_ppm,
            "noise_floor_db": decibels(reach.noise) if reach and reach.noise else None,
            "linear_db": reach and reach.linear_db,
            "nonlinear_db": reach and reach.nonlinear_db,
            "limit": self.limit()._asdict(),
            "faults": [fault._asdict() for fault in self.faults()],
        }

    def _why_unmatched(self) -> Finding:
        sides = (("rx", self.rx, self.rx_levels), ("tx", self.tx, self.tx_levels))
        for name, recording, _ in sides:
            if recording.length == 0:
                return Finding("empty", f"{name} is empty")
        for name, recording, levels in sides:
            if recording.length < matching.SHORTEST:
                text = f"{name} is too short to learn from: {recording.length} sample(s)"
                return Finding("too_short", text)
            if levels.power <= 1e-12 * abs(levels.dc) ** 2:
                return Finding("silent", f"{name} is silent: it holds no signal")
        if ratio := matching.find_rate_ratio(self.tx, self.rx, self.tx_levels, self.rx_levels):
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
        cleaner_db = self.rx_levels.dynamic_range_db - self.tx_levels.dynamic_range_db
        leads = match.delay < 0 and match.rival < 0.5
        if cleaner_db > 3 and match.delay <= 0 and self.tx_levels.dynamic_range_db > 10:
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


def _certainty(match: Match) -> str:
    if match.rival > 0.7:
        return "ambiguous"  # tx repeats, or is too narrow to time
    return "certain" if match.score > 2.5 * matching.CONVINCING else "likely"


def _describe(recording: Recording, levels: Levels) -> dict[str, Any]:
    return {
        "file": recording.name,
        "format": recording.format,
        "samples": recording.length,
        "power_db": decibels(levels.power) if levels.power else None,
        "dc_db": decibels(abs(levels.dc) ** 2) if levels.dc else None,
        "peak": levels.peak,
        "clipped": levels.clipped,
    }
