"""What lies between a cancelled recording and its noise floor, each with its remedy."""

import math
from typing import Any, NamedTuple

from fdsic_core.measurement.levels import Levels

from ..recorded_run import Outcome
from .residual import EARLIEST_ECHO, LATEST_ECHO, Residual

MEASURE_NOISE = "record rx with the transmitter off, and give that as --noise"


class Finding(NamedTuple):
    cause: str  # a key for programs
    message: str


def echoes(outcome: Outcome, rate_known: bool) -> list[dict[str, Any]]:
    """Those that the canceller ended with. Without a sample rate, a Doppler has no unit."""
    keys = ("echo_lags", "echo_db", "echo_doppler_hz")
    return [
        {"lag": int(lag), "level_db": float(level), "moving": bool(hz)}
        | {"doppler_hz": float(hz) if rate_known or not hz else None}
        for lag, level, hz in zip(*map(outcome.listed, keys), strict=True)
    ]


def phase_noise_deg(outcome: Outcome, residual: Residual) -> float:
    """RMS: what the canceller follows or, if that is less, what it leaves."""
    left = residual.phase_share * residual.power if residual.phase_share > 0.1 else 0.0
    left_deg = math.degrees(math.sqrt(left / (residual.interference or math.inf)))
    return max(float(outcome.status["phase_noise_deg"]), left_deg)


def impairments(outcome: Outcome, residual: Residual) -> dict[str, Finding]:
    """What is there, whether or not it sets the limit."""
    texts = {}
    if (echo := residual.echo) and not echo.within_reach:
        texts["echo"] = (
            f"an echo {echo.lag:+} samples from the main path, at "
            f"{residual.relative_db(echo.share * residual.power):.0f} dB, is beyond the "
            f"canceller's {EARLIEST_ECHO} to +{LATEST_ECHO}; lower the sample rate, or turn the "
            "antennas from what reflects"
        )
    if movers := [echo for echo in echoes(outcome, False) if echo["moving"]]:
        strongest = max(movers, key=lambda echo: echo["level_db"])
        texts["moving_echoes"] = (
            f"{len(movers)} moving echo(es), up to {strongest['level_db']:.0f} dB, which the "
            "canceller follows; to leave less, keep people, fans and traffic from the antennas"
        )
    if degrees := phase_noise_deg(outcome, residual):
        texts["phase_noise"] = (
            f"{degrees:.2g}° RMS of phase noise; run the transmitter and the receiver from one "
            "oscillator"
        )
    if power := residual.transmitter_noise:
        texts["transmitter_noise"] = (
            f"transmitter noise at {residual.relative_db(power):.0f} dB, which tx does not "
            "predict; raise tx's digital level and lower its analog gain, or add isolation"
        )
    return {cause: Finding(cause, text) for cause, text in texts.items()}


def limit(outcome: Outcome, residual: Residual, noise: Levels | None) -> Finding:
    """The largest part of the residual."""
    present = impairments(outcome, residual)
    if outcome.cancellation_db > 70:
        return Finding("precision", "numerical precision: rx has no noise to speak of")
    if (echo := residual.echo) and echo.share > 0.1:
        text = (
            f"an echo {echo.lag:+} samples from the main path that is not fully cancelled; "
            "record for longer, with tracking on"
        )
        return present.get("echo", Finding("echo", text))
    if residual.phase_share > 0.25:
        return present["phase_noise"]
    if residual.peak_share > 0.35:
        text = "distortion or noise that grows with tx's peaks; lower the transmit level"
        return Finding("distortion", text)
    if noise and residual.power < 2 * noise.power:
        return Finding("noise", "the noise floor, which is within 3 dB")
    if residual.floor is not None and residual.power < 2 * residual.floor:
        text = "the noise floor, which is within 3 dB. It may be the transmitter's: to tell, "
        text = "the noise floor, and what the canceller leaves" if noise else text + MEASURE_NOISE
        return present.get("transmitter_noise", Finding("noise", text))
    text = "a signal that tx does not explain: a remote transmitter, or noise"
    if "moving_echoes" in present:
        text += ", or what is left of the moving echoes"
    return Finding("other_signal", text)
