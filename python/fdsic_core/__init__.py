"""The canceller with no flowgraph, its mathematics and its file formats.

It imports neither GNU Radio nor torch. Names load on first use, so training needs no kernel.
"""

import importlib
from typing import Any

__version__ = "0.3.3"

_MODULE_OF = {"Canceller": "canceller", "cancel": "offline"}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)
