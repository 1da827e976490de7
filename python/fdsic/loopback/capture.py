"""Record a training set from a radio in loopback, and measure its amplifier.

Gaussian noise is sent at every pair of bandwidth and scale, and each pair is saved as aligned
SigMF recordings of tx and rx, which fdsic-train reads.
"""

import argparse
import functools
import gc
import itertools
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fdsic_core.errors import InputError
from fdsic_core.output.console import print_json, run_command, say

from .options import FRACTION, add_radio_options, number, open_transceiver, whole

if TYPE_CHECKING:
    from .takes import Heard, Take
    from .transceiver import Transceiver

VERSION = 1
ATTEMPTS = 3
MAX_AIRTIME = 1 << 29


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fd_capture.py", description=__doc__)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="a new folder, one for each radio"
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    add_radio_options(parser)
    grid = parser.add_argument_group("grid")
    grid.add_argument(
        "--bandwidths",
        type=number(0.01, 1),
        nargs="+",
        default=[0.1, 0.2, 0.4, 0.65, 0.8],
        metavar="FRACTION",
        help="of the sample rate (default: 0.1 0.2 0.4 0.65 0.8)",
    )
    grid.add_argument(
        "--scales",
        type=FRACTION,
        nargs="+",
        default=[0.05, 0.1, 0.125, 0.15, 0.175],
        metavar="RMS",
        help="the paper's scale is 4.04 times this (default: 0.05 0.1 0.125 0.15 0.175)",
    )
    grid.add_argument(
        "--samples",
        type=whole(1 << 10, 1 << 23),
        default=1 << 17,
        metavar="N",
        help="in each recording (default 131072)",
    )
    grid.add_argument(
        "--no-amplifier",
        action="store_true",
        help="skip the AM/AM sweep, which drives the transmitter up to 0.95 of full scale",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser()
    args = parser.parse_args(argv)
    return run_command(parser.prog, lambda: run(args))


def run(args: argparse.Namespace) -> int:
    from . import amplifier
    from .takes import record_takes
    from .transceiver import quieten_gnuradio

    quieten_gnuradio()
    cells = {
        f"bw{b:g}_rms{s:g}": (b, s) for b, s in itertools.product(args.bandwidths, args.scales)
    }
    takes = [_take(name, *cell, args.samples, args.seed) for name, cell in cells.items()]
    takes += [] if args.no_amplifier else [amplifier.sweep(args.seed)]
    _prepare_folder(args.out, takes)

    result: dict[str, Any] = {"out": args.out, "captures": [], "retakes": 0, "amplifier": None}
    for attempt in range(ATTEMPTS):
        if attempt:
            say(f"Repeating {len(takes)} that came back spoiled.")
            result["retakes"] += len(takes)
            args.fault = None  # simulated faults happen once
        radio = open_transceiver(args)
        say(f"Sending {len(takes)} signals through the {radio.name}.")
        spoiled = []
        for take, heard in record_takes(radio, takes):
            if heard is None:
                spoiled.append(take)
                continue
            if max(abs(heard.rx.real).max(), abs(heard.rx.imag).max()) > 0.999:
                say(f"{take.name} clips the ADC; lower --rx-gain or add attenuation.")
            if take.name in cells:
                result["captures"].append(
                    _save(args.out, take.name, *cells[take.name], heard, radio)
                )
            else:
                result["amplifier"] = _save_amplifier(args.out, heard, radio)
        if not (takes := spoiled):
            break
        del radio
        gc.collect()  # the next attempt opens the device afresh
    else:
        raise InputError(
            f"rx did not follow tx in {ATTEMPTS} attempts at {', '.join(t.name for t in takes)}. "
            "Check the loopback cable and raise --tx-gain; if packets are being lost, lower --rate"
        )
    if args.json:
        print_json(result)
    else:
        print(_summary(result))
    return 0


def _take(name: str, bandwidth: float, rms: float, samples: int, seed: int) -> "Take":
    from fdsic_core.signals import waveforms

    from .takes import Take

    # Seeded by its name, so that no two cells share a signal and leak into each other's tests.
    noise = functools.partial(waveforms.gaussian, samples, bandwidth, (seed, *name.encode()))
    return Take(name, samples, lambda: rms * noise(), slice(None))


def _prepare_folder(folder: Path, takes: Sequence["Take"]) -> None:
    from fdsic_core.output.safe_output import check_outputs

    from .takes import airtime

    if (samples := airtime(takes)) > MAX_AIRTIME:
        raise InputError(
            f"this grid is {samples:,} samples and the limit is {MAX_AIRTIME:,}; lower --samples"
        )
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.glob("*.sigmf-*")) or any(folder.glob("amplifier.*")):
        raise InputError(f"{folder} already holds captures; give --out a new folder")
    for place in (folder, Path(tempfile.gettempdir())):
        check_outputs([place / "captures"], size=16 * samples)


def _save(
    folder: Path, name: str, bandwidth: float, rms: float, heard: "Heard", radio: "Transceiver"
) -> dict[str, Any]:
    from fdsic_core.link import power_db
    from fdsic_core.recordings import write_recording

    from .recorder import sigmf_fields

    fields = sigmf_fields(radio) | {
        "fdsic:bandwidth": bandwidth,
        "fdsic:tx_rms": rms,
        "fdsic:delay": 0,
        "fdsic:removed_delay": heard.delay,
    }
    paths = {side: folder / f"{name}_{side}.sigmf-meta" for side in ("rx", "tx")}
    for side, path in paths.items():  # tx last: its presence is what announces a pair
        samples = getattr(heard, side)
        write_recording(path, samples, radio.rate_hz, frequency_hz=radio.center_hz, fields=fields)
    levels = {"bandwidth": bandwidth, "tx_rms": rms, "rx_db": power_db(heard.rx)}
    return paths | levels | {"delay": heard.delay}


def _save_amplifier(folder: Path, heard: "Heard", radio: "Transceiver") -> dict[str, Any]:
    from fdsic_core.output.safe_output import replacing

    from . import amplifier

    curves = amplifier.characterise(heard)
    title = f"Amplifier of the {radio.name} at {radio.center_hz / 1e6:g} MHz"
    amplifier.plot(curves, title, folder / "amplifier.png")
    with replacing([folder / "amplifier.json"]) as (file,):
        contents = {"version": VERSION, "device": radio.name, **curves}
        file.write(json.dumps(contents, default=lambda array: array.tolist()).encode())
    points = {f"{kind}_p1db_scale": curves[kind]["p1db_scale"] for kind in ("tone", "gaussian")}
    return {"plot": folder / "amplifier.png", **points}


def _summary(result: dict[str, Any]) -> str:
    lines = [f"wrote {len(result['captures'])} pairs of recordings to {result['out']}"]
    if found := result["amplifier"]:
        for kind, name in (("tone", "a tone"), ("gaussian", "Gaussian noise")):
            scale = found[f"{kind}_p1db_scale"]
            lines.append(
                f"1 dB compression with {name}: {f'RMS {scale:.3f}' if scale else 'not reached'}"
            )
        lines.append(f"wrote {found['plot']}")
    return "\n".join(lines)
