"""What the loopback app tells its user, while it runs and at the end."""

import shutil
import sys
import time
from collections.abc import Sequence
from typing import Any

from ..echoes import list_echoes
from .live_meter import FINAL_S, LiveMeter
from .session import Session

LIVE_S = 0.02  # that a live reading averages


def report(
    session: Session, meters: Sequence[LiveMeter], seconds: float = FINAL_S
) -> dict[str, Any]:
    """Of the receiver that is cancelled least. If there are several, `receivers` has them all."""
    if len(meters) == 1:
        return _report(session, meters[0], session.canceller.status(), seconds)
    each = [
        {"receiver": j, **_report(session, meter, session.canceller.status(j), seconds)}
        for j, meter in enumerate(meters)
    ]
    return min(each, key=lambda facts: facts["cancellation_db"] or 0) | {"receivers": each}


def _report(
    session: Session, meter: LiveMeter, status: dict[str, Any], seconds: float
) -> dict[str, Any]:
    radio = session.radio
    return {
        **meter.figures(seconds),
        "state": status["state"],
        "reason": status["reason"],
        "delay": status["delay"],
        "delays": list(status.get("delays", [status["delay"]])),
        "note": status.get("note", ""),
        "phase_noise_deg": status.get("phase_noise_deg"),
        "echoes": [echo._asdict() for echo in list_echoes(status)],
        "seconds": session.tap.time / radio.rate_hz,
        "samples": session.tap.time - session.tap.lost,
        **session.faults(),
        "radio": radio.name,
        "simulated": radio.simulated,
        "rate_hz": radio.rate_hz,
        "center_hz": radio.center_hz,
        "interrupted": session.interrupted,
    }


def one_line(facts: dict[str, Any]) -> str:
    parts = [f"{facts['seconds']:.3g} s" if facts["seconds"] < 1 else f"{facts['seconds']:.1f} s"]
    if "receivers" in facts:
        figures = (each["cancellation_db"] or 0 for each in facts["receivers"])
        parts.append(f"{' and '.join(f'{db:.1f}' for db in figures)} dB; rx {facts['receiver']}")
    parts.append(facts["state"] + (f" ({facts['reason']})" if facts["reason"] else ""))
    for key, layout in (
        ("cancellation_db", "cancellation {:.1f} dB"),
        ("residual_db", "residual {:.1f} dBFS"),
        ("noise_rise_db", "noise rise {:.1f} dB"),
        ("delay", "delay {}"),
    ):
        if facts[key] is not None:
            parts.append(layout.format(facts[key]))
    if facts["phase_noise_deg"]:
        parts.append(f"phase noise {facts['phase_noise_deg']:.2f}°")
    for key in ("rx_gaps", "rx_restarts", "tx_underflows", "tx_late_packets", "tx_sequence_errors"):
        if facts[key]:
            parts.append(f"{key.replace('_', ' ')} {facts[key]}")
    return " | ".join(filter(None, [*parts, facts["note"]]))


class StatusLine:
    """Rewrites one line of a terminal; a log gets a line a second."""

    def __init__(self, session: Session, meters: Sequence[LiveMeter]) -> None:
        self._session, self._meters = session, meters
        self._terminal = sys.stderr.isatty()
        self._due = time.monotonic() + 0.2

    def update(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (0.2 if self._terminal else 1)
        line = one_line(report(self._session, self._meters, LIVE_S))
        if self._terminal:
            self._write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
        else:
            self._write(f"{line}\n")

    def close(self) -> None:
        if self._terminal:
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        try:
            print(text, end="", file=sys.stderr, flush=True)
        except OSError:  # a closed terminal must not cost the recordings
            self._session.interrupt()
