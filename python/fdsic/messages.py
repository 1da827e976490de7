"""Window and filter messages, to and from Python. docs/blocks.md lists their fields."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pmt
from fdsic_core.filters.filter import Filter
from fdsic_core.filters.folding import FirBank
from fdsic_core.filters.window import Window

from .extension import samples_of

Message = Any  # a PMT


def field(message: Message, name: str, default: Any = None) -> Any:
    value = pmt.dict_ref(message, pmt.intern(name), pmt.PMT_NIL)
    if pmt.is_null(value):
        return default
    return samples_of(value) if pmt.is_c32vector(value) else pmt.to_python(value)


def window_from_pmt(message: Message) -> Window:
    missing = [name for name in ("tx", "rx", "examples") if _lacks(message, name)]
    if missing:
        raise ValueError(
            f"the window has no {missing[0]}; it must come from calibration_capture through "
            "stride_decimator and alpha_normalizer"
        )
    names = ("tx", "rx", "tx_power", "examples", "stride", "alpha", "start")
    return Window(**{name: field(message, name) for name in names})


def windows_from_pmt(message: Message) -> list[Window]:
    """One for each transmitter, with the same rx."""
    whole, powers = window_from_pmt(message), field(message, "tx_powers", ())
    if len(powers) < 2:
        return [whole]
    rows = zip(whole.tx.reshape(len(powers), -1), powers, strict=True)
    return [replace(whole, tx=row, tx_power=float(power)) for row, power in rows]


def _lacks(message: Message, name: str) -> bool:
    return not pmt.dict_has_key(message, pmt.intern(name))


def filter_to_pmt(filter_: Filter, bank: FirBank, automatic: bool = False) -> Message:
    """With no `id` added, subtract applies it as soon as it arrives."""
    return paths_to_pmt([(filter_, bank)], automatic)


def paths_to_pmt(paths: Sequence[tuple[Filter, FirBank] | None], automatic: bool) -> Message:
    """One for each transmitter: None where there is no filter."""
    filters, banks = zip(*filter(None, paths), strict=True)
    error = sum(bank.error for bank in banks)
    own_errors = [float(f.expected_error) for f in filters]
    shared = {
        "dc": sum(bank.dc for bank in banks),
        "pruning_error": error,
        "predicted_residual": float(max(f.predicted_residual for f in filters)) + error,
        "expected_error": sum(own_errors) + error if all(own_errors) else 0.0,
        "automatic": automatic,
        "linear": not any(f.coefficients[2 * f.shape.linear_reach + 1 : -1].any() for f in filters),
    }
    own = [path and _path_fields(*path) for path in paths]
    return pmt.to_pmt(shared | (own[0] if len(own) == 1 and own[0] else {"paths": own}))


def _path_fields(filter_: Filter, bank: FirBank) -> dict[str, Any]:
    return {
        "mixes": bank.mixes.astype(np.complex64).ravel(),
        "taps": bank.taps.astype(np.complex64).ravel(),
        "image": complex(filter_.image),
        "tx_power": float(filter_.tx_power),
    }
