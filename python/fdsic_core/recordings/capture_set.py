"""A folder of captures: pairs of recordings whose names differ only in tx and rx."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from fdsic_core.errors import InputError
from fdsic_core.recordings.formats import named_format

_PARTNER = {"tx": "rx", "input": "output"}
_TX_WORD = re.compile(r"(?<![A-Za-z])(tx|input)(?![A-Za-z])")


def find_pairs(folder: Path) -> list[tuple[Path, Path]]:
    """Each capture's tx and rx, at any depth."""
    if not folder.is_dir():
        raise InputError(f"The captures folder {folder} does not exist, or is not a folder.")
    pairs = []
    for tx in sorted(folder.rglob("*")):
        words = list(_TX_WORD.finditer(tx.name))
        if not words or not named_format(tx) or tx.suffix == ".sigmf-data" or tx.name[0] == ".":
            continue
        names = [tx.name[: w.start()] + _PARTNER[w[0]] + tx.name[w.end() :] for w in words[::-1]]
        if found := [name for name in names if tx.with_name(name).is_file()]:
            pairs.append((tx, tx.with_name(found[0])))
        elif not re.search("rx|output", tx.name):
            raise InputError(f"{tx} has no partner: {names[0]} is missing.")
    if not pairs:
        raise InputError(
            f"{folder} holds no captures. Each is two recordings whose names differ only in tx "
            "and rx, such as a_tx.fc32 and a_rx.fc32."
        )
    return pairs


def stated(recording: Path, name: str) -> Any:
    """The field `fdsic:name` that the capture app writes, or None."""
    if recording.suffix == ".sigmf-meta":
        # Another program's file lacks it. If the file is damaged, its reader says so.
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return json.loads(recording.read_bytes())["global"][f"fdsic:{name}"]
    return None
