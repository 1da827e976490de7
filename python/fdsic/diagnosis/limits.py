"""The cause that explains most of a residual, with its remedy."""

from typing import NamedTuple

from fdsic_core.measurement.levels import Levels, decibels

from .residual import EARLIEST_ECHO, LATEST_ECHO, Residual

MOST = 0.5
NOTICEABLE = 0.023  # of the noise: 0.1 dB. The tracker's own farthest taps may leave less.
LOWEST_RISE_DB = -1  # chance gives this to a perfect canceller, from as few as 200 samples
MEASURE_NOISE = "record rx with the transmitter off, and give that as --noise"
# Where several explain most of it, the earlier says more.
CAUSES = {
    "clipping": "rx's clipping; lower the receive gain or add attenuation",
    "lost_samples": "what is missed around the jumps in the delay",
    "distortion": "distortion; lower the transmit level, or the receive gain",
    "image": "the mirror image of tx: I and Q are not filtered or delayed alike",
    "phase_noise": "phase noise; run the transmitter and the receiver from one oscillator",
    "gain": "a gain that changes too fast to follow; if automatic gain control is on, turn it off",
    "channel": "a copy of tx that is not followed: its path changes too fast, or is not yet learnt",
    "echo": "{echo}",
    "transmitter_noise": "{transmitter_noise}; if no other station was on, it is the "
    "transmitter's noise or distortion, which more isolation lowers",
    "noise": "{noise}",
}
NOISE_FLOOR = "the noise floor, which is within 3 dB"
WHITE = (
    "something white, which may be the receiver's noise, the transmitter's or a wide station's "
    f"signal: to tell, turn other stations off, {MEASURE_NOISE}"
)
UNKNOWN = (
    "not known: no test explains most of what is left. "
    "To measure the canceller alone, record with every other station off"
)


class Finding(NamedTuple):
    cause: str  # a key for programs
    message: str


def far_echo_db(residual: Residual) -> float | None:
    """Against the interference, of an echo beyond the canceller's reach that raises the noise."""
    echo = residual.echo
    if echo is None or EARLIEST_ECHO <= echo.lag <= LATEST_ECHO:
        return None
    noticed = echo.power > NOTICEABLE * (residual.floor or residual.power)
    return decibels(echo.power / residual.interference) if noticed else None


def transmitter_noise_db(residual: Residual) -> float | None:
    """Likewise the white noise that comes with the transmitter, if it is most of the residual.

    Less than that could be the leftover of something else, which spills into the empty band too.
    """
    if not residual.floor or not residual.quiet:
        return None
    added = residual.floor - residual.quiet
    return decibels(added / residual.interference) if added > MOST * residual.power else None


def measured(residual: Residual) -> dict[str, str]:
    """The words for those two, where they are there."""
    texts = {}
    if residual.echo and (level_db := far_echo_db(residual)) is not None:
        texts["echo"] = (
            f"an echo {residual.echo.lag:+} samples from the main path, at {level_db:.0f} dB, "
            f"which is beyond the canceller's {EARLIEST_ECHO} to +{LATEST_ECHO}"
        )
    if (level_db := transmitter_noise_db(residual)) is not None:
        texts["transmitter_noise"] = (
            f"white noise at {level_db:.0f} dB that is absent with the transmitter off"
        )
    return texts


def limit(residual: Residual, noise: Levels | None, at_jumps: float) -> Finding:
    """`at_jumps` is the share of the residual that lies where the delay jumps."""
    texts, shares = measured(residual), residual.shares | {"lost_samples": at_jumps}
    shares["transmitter_noise"] = float("transmitter_noise" in texts)
    ignored = ""
    if noise and (rise_db := decibels(residual.power) - decibels(noise.power)) <= LOWEST_RISE_DB:
        noise, ignored = None, f". --noise is ignored: it is {-rise_db:.1f} dB above the output"
    texts["noise"] = NOISE_FLOOR if noise else WHITE
    shares["noise"] = (noise.power if noise else residual.floor or 0) / residual.power
    if echo := residual.echo:
        shares["echo"] = echo.power / residual.power
        near = f"an echo {echo.lag:+} samples from the main path that is not fully cancelled"
        remedy = "; lower the sample rate, or turn the antennas from what reflects"
        texts["echo"] = texts["echo"] + remedy if "echo" in texts else near
    for cause, text in CAUSES.items():
        if shares.get(cause, 0) > MOST:
            return Finding(cause, text.format(**texts) + ignored)
    return Finding("unknown", UNKNOWN + ignored)
