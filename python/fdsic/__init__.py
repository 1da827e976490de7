"""Self-interference cancellation for full-duplex radios.

Names load on first use, so that `fdsic --help` does not wait for GNU Radio or ONNX Runtime.
"""

import importlib
from typing import Any

from .installation import explain

_MODULE_OF = {
    "align": ".extension",
    "alpha_normalizer": ".extension",
    "calibration_capture": ".extension",
    "stride_decimator": ".extension",
    "subtract": ".extension",
    "icl_predictor": ".predictor",
    "icl_detector": ".detector",
    "canceller": ".canceller_block",
    "cancel": "fdsic_core.offline",
    "per_sample_canceller": ".per_sample",
    "simulated_radio": ".radio",
    "UsrpPair": ".usrp_pair",
}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(_MODULE_OF[name], __name__), name)
    except ImportError as error:
        raise explain(error) from error


def __dir__() -> list[str]:
    return __all__
