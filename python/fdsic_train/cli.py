"""The `fdsic-train` command. Heavy imports wait until a command runs, so --help is instant."""

import argparse
import dataclasses
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fdsic_core.errors import InputError
from fdsic_core.output.console import print_json, run_command, say
from fdsic_core.output.safe_output import check_outputs, keep_earlier, user_path

Report = tuple[dict[str, Any], str] | None  # for --json, and for people

FINE_TUNING_STEPS = 1000
FINE_TUNING_RATE = 0.2  # of the learning rate that the model was trained with
EXAMPLES = (1, 2, 4, 8, 16, 32, 64, 128)


def train(args: argparse.Namespace) -> Report:
    _require_torch()
    from fdsic_train import checkpoint, presets, trainer

    changes = presets.read_config_file(args.config) if args.config else {}
    preset = changes.pop("preset", None)
    preset = args.preset or preset
    changes |= dict(map(presets.parse_setting, args.set))
    for name in ("steps", "batch_size", "seed", "captures", "hold_out"):
        if getattr(args, name) is not None:
            changes[name] = getattr(args, name)
    if changes.get("captures"):  # so that the run resumes from any folder
        changes["captures"] = os.path.abspath(os.path.expanduser(str(changes["captures"])))

    start = None
    if preset and args.start:
        raise InputError("Give a preset to train from scratch or --from to fine-tune, not both.")
    if preset:
        kind, config = presets.find_preset(str(preset))
    elif not args.start and (args.out / checkpoint.NAME).exists():
        saved = checkpoint.load(args.out)
        kind, config, start = saved.kind, saved.config, trainer.Start(saved.network, saved.origin)
    elif args.start or changes.get("captures"):
        from fdsic_train.export import recover

        kind, config, start = recover(args.start or "default")
        rate = FINE_TUNING_RATE * config.learning_rate
        config = dataclasses.replace(
            config, steps=FINE_TUNING_STEPS, learning_rate=rate, warmup_steps=50
        )
    else:
        raise InputError(
            "Choose a --preset (`fdsic-train presets` lists them), or give --captures."
        )
    config = presets.override(config, changes)
    summary = trainer.train(
        kind, config, args.out, start, args.device, args.checkpoint_seconds, args.workers
    )
    if summary is None:
        return None
    return summary, (
        f"Trained to step {summary['step']}. Next: fdsic-train export {args.out} --out MODEL.onnx"
    )


def export(args: argparse.Namespace) -> Report:
    _require_torch()
    from fdsic_train import checkpoint, export

    saved = checkpoint.load(args.run)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    check_outputs([args.out], [args.run, args.run / checkpoint.NAME])
    _make_way(args, args.out)
    model = export.export(saved, args.out)
    size = args.out.stat().st_size
    return {"kind": model.kind, "out": args.out, "bytes": size, **model.training}, (
        f"Wrote {args.out}: {model.kind} model, {model.training['parameters']:,} parameters, "
        f"{size / 1e6:.2f} MB, at step {saved.step} of {saved.config.steps}."
    )


def evaluate(args: argparse.Namespace) -> Report:
    from fdsic_core.calibrators import open_calibrator
    from fdsic_core.output.curves import plot_curves

    from fdsic_train import evaluate
    from fdsic_train.captures import load_captures

    if args.plot:
        if args.plot.suffix not in (".png", ".svg", ".pdf"):
            raise InputError(f"--plot must end in .png, .svg or .pdf, which {args.plot} does not.")
        check_outputs([args.plot])
    calibrators = {name: open_calibrator(name) for name in args.models}
    examples, captures = sorted(set(args.examples)), load_captures(args.captures)
    curves = evaluate.evaluate(calibrators, captures, examples, args.trials, args.consecutive)
    if args.plot:
        label = "consecutive calibration samples" if args.consecutive else "calibration examples K"
        _make_way(args, args.plot)
        plot_curves(args.plot, examples, curves, label)
    return {"examples": examples, "nmse_db": curves}, evaluate.table(examples, curves)


def reproduce(args: argparse.Namespace) -> Report:
    _require_torch()
    from fdsic_train import reproduce
    from fdsic_train.reproduction import Reproduction

    known = reproduce.FIGURES
    if not args.figures:
        summaries = {name: (known[name].__doc__ or "").split("\n")[0] for name in known}
        return {"figures": summaries}, _listing(summaries)
    names = list(known) if args.figures == ["all"] else args.figures
    job = Reproduction(args.out, args.steps, args.trials, args.device)
    for name in set(names) & set(known):
        for suffix in (".png", ".json"):
            _make_way(args, args.out / f"{name}{suffix}")
    results = reproduce.reproduce(job, names)
    written = [path for name in names for path in sorted(args.out.glob(f"{name}.[jp]*"))]
    return results, "\n".join(f"Wrote {path}" for path in written)


def list_presets(args: argparse.Namespace) -> Report:
    _require_torch()
    from fdsic_train import presets

    if args.name:
        kind, config = presets.find_preset(args.name)
        return {"kind": kind, **vars(config)}, presets.as_toml(args.name, config)
    facts, lines = {}, {}
    for name, (kind, config) in presets.all_presets().items():
        size = sum(p.numel() for p in presets.make_recipe(kind, config).network().parameters())
        facts[name] = {"kind": kind, "parameters": size, **vars(config)}
        lines[name] = (
            f"{kind:9}{size:10,} parameters {config.steps:8,} steps of {config.batch_size}"
        )
    return facts, _listing(lines)


def _make_way(args: argparse.Namespace, path: Path) -> None:
    for note in keep_earlier(path, args.overwrite):
        say(f"fdsic-train: note: {note}")


def _listing(lines: dict[str, str]) -> str:
    width = max(map(len, lines)) + 2
    return "\n".join(name.ljust(width) + line for name, line in lines.items())


def _require_torch() -> None:
    for package in ("torch", "onnx", "onnxscript"):
        if importlib.util.find_spec(package) is None:
            raise InputError(f"This needs {package}: pip install torch onnx onnxscript")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fdsic-train", description="Train, export and evaluate gr-fdsic's models."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any, name: str, summary: str) -> Callable[..., Any]:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.add_argument("--json", action="store_true", help="print the result as one JSON object")
        if function in (export, evaluate, reproduce):
            keeping = "replace existing files, which are otherwise kept as NAME.old1.EXT"
            sub.add_argument("--overwrite", action="store_true", help=keeping)
        sub.set_defaults(function=function)
        return sub.add_argument

    count: dict[str, Any] = {"type": int, "metavar": "N"}
    device: dict[str, Any] = {
        "choices": ("auto", "cpu", "cuda"),
        "default": "auto",
        "help": "where to train (default: CUDA if there is a GPU)",
    }

    add = command(train, "train", "train or fine-tune a model, or resume the run in --out")
    add("--preset", metavar="NAME", help="train from scratch; see `fdsic-train presets`")
    add(
        "--out", type=user_path, required=True, metavar="DIR", help="for the checkpoint and metrics"
    )
    add("--steps", **count, help="optimiser steps")
    add("--batch-size", **count, help="over all processes")
    add("--seed", **count)
    add("--config", type=user_path, metavar="FILE.toml", help="settings that override the preset's")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="override one setting")
    add("--captures", metavar="DIR", help="learn from these recordings of your radio")
    add("--hold-out", nargs="+", metavar="DEVICE", help="devices in --captures never to train on")
    add(
        "--from",
        dest="start",
        metavar="MODEL",
        help="fine-tune this model file, `default` or `direct` (with --captures and no preset: "
        "`default`)",
    )
    add("--device", **device)
    add("--workers", **count, help="processes that draw batches ahead (default: up to 4 on a GPU)")
    add("--checkpoint-seconds", type=float, default=60, metavar="S", help="default 60")

    add = command(export, "export", "write a run's latest checkpoint as a model file")
    add("run", type=user_path, metavar="DIR", help="the --out of `train`")
    add("--out", type=user_path, required=True, metavar="FILE.onnx")

    add = command(evaluate, "evaluate", "NMSE against calibration length, on your captures")
    add("--captures", required=True, metavar="DIR", help="the last fifth of each is scored")
    add(
        "--models",
        nargs="+",
        default=["default", "direct", "mp-wl"],
        metavar="MODEL",
        help="files, or default, direct, linear, rls-mp, mp-wl, bayes, wl-als",
    )
    add("--examples", nargs="+", type=int, default=EXAMPLES, metavar="K", help="default 1 to 128")
    add("--consecutive", action="store_true", help="K samples in a row, not a stride apart")
    add("--trials", **count, default=16, help="calibrations for each device (default 16)")
    add("--plot", type=user_path, metavar="FILE.png", help="draw the curves")

    add = command(reproduce, "reproduce", "draw the papers' figures, training what they need")
    add("figures", nargs="*", metavar="FIGURE", help="names, or `all`; with none, list them")
    add("--out", type=user_path, default="runs/figures", metavar="DIR", help="default runs/figures")
    add("--steps", **count, help="train every model for this long, for a quick trial")
    add("--trials", **count, help="test cases for each point")
    add("--device", **device)

    add = command(list_presets, "presets", "list the presets, or print one as a config file")
    add("name", nargs="?", metavar="NAME")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)

    def run() -> int:
        if report := args.function(args):
            print_json(report[0]) if args.json else print(report[1])
        return 0

    return run_command("fdsic-train", run)


if __name__ == "__main__":
    sys.exit(main())
