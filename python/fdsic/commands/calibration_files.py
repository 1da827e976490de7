"""--load-calibration and --save-calibration, for any number of channels."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fdsic_core import joint
from fdsic_core.errors import InputError
from fdsic_core.joint import JointCalibrator
from fdsic_core.output.console import describe
from fdsic_core.output.safe_output import check_outputs
from fdsic_core.prior import saved

from . import options


def paths(args: argparse.Namespace) -> list[Path]:
    return [path for path in (args.load_calibration, args.save_calibration) if path]


def check(args: argparse.Namespace, outputs: list[Path], inputs: list[Path]) -> None:
    """The one that is saved may well be the one that is loaded."""
    if not (path := args.save_calibration):
        return
    check_outputs([*outputs, path], inputs)
    if path.is_file() and path.stat().st_size and not args.overwrite:
        try:
            saved.read(path)
        except InputError:
            raise InputError(
                f"{path} exists and is not a calibration; choose another name or --overwrite"
            ) from None


def open_models(args: argparse.Namespace, transmitters: int, receivers: int) -> list[Any]:
    if not paths(args):
        return [args.model] * receivers
    models = [JointCalibrator(args.model) for _ in range(receivers)]
    if not hasattr(models[0].paths[0], "known"):
        raise InputError(f"{args.model} keeps no calibration; only a model of the prior kind does")
    if args.load_calibration:
        joint.load(args.load_calibration, models, transmitters)
    return models


def save(args: argparse.Namespace, models: Sequence[JointCalibrator]) -> list[str]:
    """The output is in place by now, so a failure is only a note."""
    try:
        if args.save_calibration:
            learnt = any(any(model.known()) for model in models)
            if learnt and args.save_calibration != args.load_calibration:  # or it is being updated
                options.make_way(args, args.save_calibration)
            joint.save(args.save_calibration, models)
    except (InputError, OSError) as error:
        return [describe(error)]
    return []
