"""From whatever a user gives as `model` to something that calibrates."""

import os

from fdsic_core import model_file
from fdsic_core.errors import InputError
from fdsic_core.filters.filter import Calibrator

KINDS = ("prior", "room", "direct")
BASELINES = ("linear", "rls-mp", "mp-wl", "bayes", "wl-als")
SHIPPED = ("default", "direct")

ModelChoice = str | os.PathLike[str] | Calibrator | None


def open_calibrator(model: ModelChoice = None) -> Calibrator:
    """Takes a model file, a shipped model's or a baseline's name, or a Calibrator.

    None or "" is the shipped default. Each call gives a new instance, with no memory.
    """
    if model is None or model == "":
        model = model_file.SHIPPED / "default.onnx"
    if not isinstance(model, str | os.PathLike):
        if not hasattr(model, "calibrate"):
            raise InputError(f"model must be a file name or a calibrator, not {model!r}.")
        return model
    if model in BASELINES:
        from fdsic_core.paper.baselines import baseline

        return baseline(str(model))
    if not model_file.locate(model).exists():
        names = ", ".join([*SHIPPED, *BASELINES])
        raise InputError(f"The model {model} does not exist. Give a file, or one of: {names}.")
    loaded = model_file.load(model, KINDS)
    if loaded.kind != "direct":
        from fdsic_core.prior import PriorCalibrator

        return PriorCalibrator(loaded)
    from fdsic_core.paper.direct import DirectCalibrator

    return DirectCalibrator(loaded)
