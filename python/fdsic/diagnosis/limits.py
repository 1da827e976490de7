"""What lies between a cancelled recording and its noise floor, each with its remedy."""

import math
from typing import NamedTuple

from fdsic_core.measurement.levels import Levels

from ..echoes import EchoPath
from ..recorded_run import Outcome
from .residual import EARLIEST_ECHO, LATEST_ECHO, Residual

MEASURE_NOISE = "record rx with the transmitter off, and give that as --noise"


class Finding(NamedTuple):
    cause: str  # a key for programs
    message: str


def phase_noise_deg(outcome: Outcome, residual: Residual) -> float:
    """RMS: what the canceller follows or, if that is less, what it leaves."""
    left = residual.phase_share * residual.power if residual.phase_share > 0.1 else 0.0
    left_deg = math.degrees(math.sqrt(left / (residual.interference or math.inf)))
    return max(float(outcome.status["phase_noise_deg"]), left_deg)


def impairments(
    residual: Residual, echoes: list[EchoPath], phase_deg: float | None
) -> list[Finding]:
    """What is there, whether or not it sets the limit."""
    texts = {}
    if echo := residual.far_echo:
        texts["echo"] = (
            f"an echo {echo.lag:+} samples from the main path, at "
            f"{residual.relative_db(echo.share * residual.power):.0f} dB, is beyond the "
            f"canceller's {EARLIEST_ECHO} to +{LATEST_ECHO}; lower the sample rate, or turn the "
            "antennas from what reflects"
        )
    if movers := [echo.level_db for echo in echoes if echo.doppler_hz]:
        texts["moving_echoes"] = (
            f"{len(movers)} moving echo(es), up to {max(movers):.0f} dB, which the "
            "canceller follows; to leave less, keep people, fans and traffic from the antennas"
        )
    if phase_deg:
        texts["phase_noise"] = (
            f"{phase_deg:.2g}° RMS of phase noise, which the canceller follows; to leave less, "
            "run the transmitter and the receiver from one oscillator"
        )
    if power := residual.transmitter_noise:
        texts["transmitter_noise"] = (
            f"transmitter noise at {residual.relative_db(power):.0f} dB, which tx does not "
            "predict; raise tx's digital level and lower its analog gain, or add isolation"
        )
    return [Finding(cause, text) for cause, text in texts.items()]


def limit(
    outcome: Outcome, residual: Residual, noise: Levels | None, found: list[Finding]
) -> Finding:
    """The largest part of the residual."""
    present = {finding.cause: finding for finding in found}
    if outcome.cancellation_db > 70:
        return Finding("precision", "numerical precision: rx has no noise to speak of")
    if (echo := residual.echo) and echo.lag and echo.share > 0.1:
        text = (
            f"an echo {echo.lag:+} samples from the main path that is not fully cancelled; "
            "record for longer, with tracking on"
        )
        return present.get("echo", Finding("echo", text))
    if residual.phase_share > 0.25:
        return present["phase_noise"]
    if residual.gain_share > 0.5:
        text = (
            "the channel, which is not yet learnt wherever tx hops or sweeps to, or changes too "
            "fast; record for longer, or send a wider signal"
        )
        return Finding("channel", text)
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
