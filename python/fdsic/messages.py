"""Window and filter messages, to and from Python. docs/blocks.md lists their fields."""

from collections.abc import Sequence
from typing import Any

import pmt
from fdsic_core import answers
from fdsic_core.filters.filter import Filter
from fdsic_core.filters.fir_bank import FirBank
from fdsic_core.filters.window import Window

from .extension import samples_of

Message = Any  # a PMT


def field(message: Message, name: str, default: Any = None) -> Any:
    value = pmt.dict_ref(message, pmt.intern(name), pmt.PMT_NIL)
    if pmt.is_null(value):
        return default
    return samples_of(value) if pmt.is_c32vector(value) else pmt.to_python(value)


def fields(message: Message) -> answers.Fields:
    """Those that the model may read, which are not nil."""
    keys = pmt.dict_keys(message)
    names = (str(pmt.nth(k, keys)) for k in range(pmt.length(keys)))
    return {name: value for name in names if (value := _readable(message, name)) is not None}


def _readable(message: Message, name: str) -> Any:
    try:
        return field(message, name)
    except (TypeError, ValueError):  # another block's own field, of a type that Python lacks
        return None


def window_from_pmt(message: Message) -> Window:
    return answers.read_window(fields(message))


def windows_from_pmt(message: Message) -> list[Window]:
    """One for each transmitter, with the same rx."""
    return answers.read_windows(fields(message))


def filter_to_pmt(filter_: Filter, bank: FirBank, automatic: bool = False) -> Message:
    """With no `id` added, subtract applies it as soon as it arrives."""
    return paths_to_pmt([(filter_, bank)], automatic)


def paths_to_pmt(paths: Sequence[tuple[Filter, FirBank] | None], automatic: bool) -> Message:
    """One for each transmitter: None where there is no filter."""
    return pmt.to_pmt(answers.filter_fields(paths, automatic))
