"""The `fdsic-train` command. Heavy imports wait until a command runs, so --help is instant."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fdsic_core.errors import InputError

Report = tuple[dict[str, Any], str] | None  # for --json, and for people


def train(args: argparse.Namespace) -> Report:
    from fdsic_train import checkpoint, presets, trainer

    changes = presets.read_config_file(args.config) if args.config else {}
    preset = args.preset or changes.get("preset")
    changes.pop("preset", None)
    changes |= dict(map(presets.parse_setting, args.set))
    options = {name: getattr(args, name) for name in ("steps", "batch_size", "seed")}
    changes |= {name: value for name, value in options.items() if value is not None}
    start = None
    if preset:
        kind, config = presets.find_preset(str(preset))
    elif (args.out / checkpoint.NAME).exists():
        saved = checkpoint.load(args.out)
        kind, config, start = saved.kind, saved.config, trainer.Start(saved.network, saved.origin)
    else:
        raise InputError("Choose a --preset; `fdsic-train presets` lists them.")
    config = presets.override(config, changes)
    summary = trainer.train(kind, config, args.out, start, args.device, args.checkpoint_seconds)
    if summary is None:
        return None
    return summary, (
        f"Trained to step {summary['step']}. Next: fdsic-train export {args.out} --out MODEL.onnx"
    )


def export(args: argparse.Namespace) -> Report:
    from fdsic_train import checkpoint, export

    saved = checkpoint.load(args.run)
    model = export.export(saved, args.out)
    size = args.out.stat().st_size
    return {"kind": model.kind, "out": str(args.out), "bytes": size, **model.training}, (
        f"Wrote {args.out}: {model.kind} model, {model.training['parameters']:,} parameters, "
        f"{size / 1e6:.2f} MB, at step {saved.step} of {saved.config.steps}."
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fdsic-train", description="Train, export and evaluate gr-fdsic's models."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any, name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        sub.set_defaults(function=function)
        return sub

    sub = command(train, "train", "train a model, or resume the run in --out")
    sub.add_argument("--preset", metavar="NAME")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--config", type=Path)
    sub.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    sub.add_argument("--steps", type=int)
    sub.add_argument("--batch-size", type=int)
    sub.add_argument("--seed", type=int)
    sub.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    sub.add_argument("--checkpoint-seconds", type=float, default=60)

    sub = command(export, "export", "write a run's latest checkpoint as a model file")
    sub.add_argument("run", type=Path, metavar="DIR")
    sub.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        report = args.function(args)
    except InputError as error:
        print(f"fdsic-train: {error}", file=sys.stderr)
        return 2
    if report:
        print(json.dumps(report[0], allow_nan=False) if args.json else report[1])
    return 0
