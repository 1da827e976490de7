"""Window and filter messages, to and from Python. docs/blocks.md lists their fields."""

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


def _lacks(message: Message, name: str) -> bool:
    return not pmt.dict_has_key(message, pmt.intern(name))


def filter_to_pmt(
    filter_: Filter, bank: FirBank, automatic: bool = False, settled: bool = False
) -> Message:
    """With no `id` added, subtract applies it as soon as it arrives."""
    return pmt.to_pmt(
        {
            "mixes": bank.mixes.astype(np.complex64).ravel(),
            "taps": bank.taps.astype(np.complex64).ravel(),
            "dc": bank.dc,
            "image": complex(filter_.image),
            "pruning_error": bank.error,
            "tx_power": float(filter_.tx_power),
            "predicted_residual": float(filter_.predicted_residual) + bank.error,
            "automatic": automatic,
            "settled": settled,
            "linear": not filter_.coefficients[2 * filter_.shape.linear_reach + 1 : -1].any(),
        }
    )
