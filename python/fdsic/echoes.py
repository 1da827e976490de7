"""The echoes in a canceller's status."""

from typing import Any, NamedTuple


class EchoPath(NamedTuple):
    lag: int  # samples after the main path
    level_db: float  # against the main path
    doppler_hz: float  # 0 if it is still, or its motion is not yet known


def list_echoes(status: dict[str, Any], unsteady: bool = False) -> list[EchoPath]:
    """`per_sample_canceller` reports none.

    An oscillator or a clock that is `unsteady` moves the main path, which is then no echo's doing.
    """
    columns = (status.get(key, ()) for key in ("echo_lags", "echo_db", "echo_doppler_hz"))
    echoes = [EchoPath(int(n), float(db), float(hz)) for n, db, hz in zip(*columns, strict=True)]
    if echoes and (unsteady or status["phase_noise_deg"]):
        return sorted([EchoPath(0, 0.0, 0.0), *(echo for echo in echoes if echo.lag)])
    return echoes
