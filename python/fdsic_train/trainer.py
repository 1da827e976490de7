"""The training loop, for every model kind."""

import dataclasses
import fcntl
import json
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fdsic_core.errors import InputError
from fdsic_core.output.console import handling_signals, say
from tqdm import tqdm

from fdsic_train import batches, checkpoint, presets
from fdsic_train.checkpoint import Checkpoint
from fdsic_train.metrics import Metrics
from fdsic_train.processes import Processes, join
from fdsic_train.recipe import Recipe, TrainingConfig

METRIC_ROWS = 400  # in a whole run
MAX_SKIPPED = 50  # steps in a row with a non-finite gradient


@dataclass(frozen=True)
class Start:
    """Weights to fine-tune."""

    weights: dict[str, torch.Tensor]
    origin: str


class Learner:
    """A network and everything that changes with it from step to step."""

    def __init__(self, kind: str, recipe: Recipe, processes: Processes) -> None:
        self.kind, self.recipe, self.processes = kind, recipe, processes
        self.config: TrainingConfig = recipe.config
        torch.manual_seed(self.config.seed)
        self.network = recipe.network().to(processes.device)
        self.parameters = [p for p in self.network.parameters() if p.requires_grad]
        self.optimiser = recipe.optimiser(self.network)
        self.peaks = [group["lr"] for group in self.optimiser.param_groups]
        self.half = processes.half_type() if self.config.precision == "mixed" else None
        self.scaler = torch.GradScaler(processes.device.type, enabled=self.half == torch.float16)
        self.done = self.skipped = 0
        self.origin = ""
        self.drawn_ahead: Iterator[list[Any]] | None = None
        self.clock_zero = time.process_time()

    @property
    def cpu_seconds(self) -> float:
        return time.process_time() - self.clock_zero

    def resume(self, saved: Checkpoint) -> None:
        checkpoint.load_weights(self.network, saved.network)
        self.optimiser.load_state_dict(saved.optimiser)
        if saved.scaler:
            self.scaler.load_state_dict(saved.scaler)
        self.done, self.origin = saved.step, saved.origin
        self.clock_zero -= saved.cpu_seconds

    def snapshot(self) -> Checkpoint:
        states = (part.state_dict() for part in (self.network, self.optimiser, self.scaler))
        network, optimiser, scaler = map(dict, states)
        progress = (self.done, self.cpu_seconds)
        return Checkpoint(
            self.kind, self.config, *progress, network, optimiser, scaler, self.origin
        )

    def step(self) -> dict[str, Any]:
        config, processes = self.config, self.processes
        steps = batches.micro_steps(config, processes, self.done)
        drawn = next(self.drawn_ahead) if self.drawn_ahead else map(self.recipe.draw, steps)
        fraction = self.recipe.schedule(self.done)
        for group, peak in zip(self.optimiser.param_groups, self.peaks, strict=True):
            group["lr"] = peak * fraction

        self.optimiser.zero_grad()
        for step, batch in zip(steps, drawn, strict=True):
            step = dataclasses.replace(step, half=self.half, drawn=batch)
            loss, scalars = self.recipe.loss(self.network, step)
            self._add_gradient(loss, step.batch_size / config.batch_size)
        processes.sum_gradients(self.parameters)
        self.scaler.unscale_(self.optimiser)
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        if torch.isfinite(norm):
            if 0 < config.clip_norm < norm:
                torch.nn.utils.clip_grads_with_norm_(self.parameters, config.clip_norm, norm, True)
            self.scaler.step(self.optimiser)
            self.skipped = 0
        else:
            self.skipped += 1
        self.scaler.update()
        self.done += 1
        if self.skipped >= min(MAX_SKIPPED, config.steps):
            raise InputError(
                f"Training diverged at step {self.done}: the gradient is no longer finite. "
                "Lower learning_rate, and train into a new folder."
            )
        rate = self.optimiser.param_groups[0]["lr"]
        return {"loss": loss, **scalars, "gradient_norm": norm, "learning_rate": rate}

    def _add_gradient(self, loss: torch.Tensor, weight: float) -> None:
        """Of a part that holds `weight` of the batch."""
        scaled = self.scaler.scale(loss * weight)
        if not (self.config.clip_parts and self.config.clip_norm and weight < 1):
            scaled.backward()
            return
        earlier = [p.grad for p in self.parameters]
        self.optimiser.zero_grad()
        scaled.backward()
        limit = self.config.clip_norm * weight * self.scaler.get_scale()
        torch.nn.utils.clip_grad_norm_(self.parameters, limit, foreach=True)
        for p, gradient in zip(self.parameters, earlier, strict=True):
            if gradient is not None:
                p.grad = gradient if p.grad is None else gradient.add_(p.grad)

    def validate(self) -> dict[str, float]:
        self.network.eval()
        with torch.no_grad():
            scores = self.recipe.validate(self.network, self.processes.device)
        self.network.train()
        return {name: float(value) for name, value in scores.items()}


def train(
    kind: str,
    config: TrainingConfig,
    run: Path,
    start: Start | None = None,
    device: str = "auto",
    checkpoint_seconds: float = 60,
    workers: int | None = None,
) -> dict[str, Any] | None:
    """Train into the folder `run`, or carry on from the checkpoint there.

    Returns a summary; under torchrun, only on the first process.
    """
    recipe = presets.make_recipe(kind, config)
    if config.captures and not recipe.uses_captures:
        raise InputError(f"A {kind!r} model cannot be trained on captures.")
    if workers is not None and workers < 0:
        raise InputError(f"--workers must be at least 0, not {workers}.")
    if workers and not recipe.draws_ahead:
        raise InputError(
            f"A {kind!r} model has no use for --workers. To give it more cores, start it with "
            "torchrun and --device cpu."
        )
    recipe.prepare()
    with join(device) as processes, ExitStack() as held:
        if config.batch_size < processes.count:
            raise InputError(f"batch_size must be at least {processes.count}, one per process.")
        learner = Learner(kind, recipe, processes)
        if start:
            checkpoint.load_weights(learner.network, start.weights)
            learner.origin = start.origin
        if saved := processes.on_first(lambda: _claim(run, learner, held)):
            learner.resume(saved)
        if workers := batches.usual_workers(recipe, processes) if workers is None else workers:
            ahead = batches.drawn_ahead(kind, config, processes, learner.done, workers)
            learner.drawn_ahead = held.enter_context(ahead)
        interrupt, summary = held.enter_context(_deferred_interrupt()), None
        steps = _steps(learner, interrupt)
        if processes.rank == 0:
            summary = _lead(learner, steps, run, checkpoint_seconds)
        else:
            for _ in steps:
                pass
        processes.any(False)  # torchrun ends them all once one has left, so wait for the save
        if learner.done < config.steps:
            raise KeyboardInterrupt
        return summary


def _steps(learner: Learner, interrupt: threading.Event) -> Iterator[tuple[dict[str, Any], bool]]:
    """Each step's scalars, and whether it is the last. A signal to any process stops them all."""
    last = learner.done >= learner.config.steps
    while not last:
        try:
            scalars = learner.step()
        except torch.OutOfMemoryError:
            share = learner.processes.share(learner.config.batch_size)
            held = min(learner.config.micro_batch or share, share)
            advice = f"--set micro_batch={held // 2}" if held > 1 else "a smaller model"
            raise InputError(
                f"The GPU is out of memory at step {learner.done + 1}. Free it of other programs "
                f"and resume, or train into a new folder with {advice}."
            ) from None
        last = learner.processes.any(interrupt.is_set()) or learner.done == learner.config.steps
        yield scalars, last


def _claim(run: Path, learner: Learner, held: ExitStack) -> Checkpoint | None:
    """Lock the folder, and return its checkpoint if that is this very run's."""
    run.mkdir(parents=True, exist_ok=True)
    try:
        fcntl.flock(held.enter_context((run / ".lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(f"Another process is training in {run}. Choose another --out.") from None
    for leftover in run.glob(f".{checkpoint.NAME}.*.partial"):  # of a kill during a save
        leftover.unlink()
    if not (run / checkpoint.NAME).exists():
        return None
    saved = checkpoint.load(run)
    require_same_run(saved, learner.kind, learner.config, learner.origin, run)
    return saved


def require_same_run(
    saved: Checkpoint, kind: str, config: TrainingConfig, origin: str, run: Path
) -> None:
    old = {"kind": saved.kind, "starting model": saved.origin[:8], **vars(saved.config)}
    new = {"kind": kind, "starting model": origin[:8], **vars(config)}
    changed = [
        f"{k} is {old[k]!r} there, {new[k]!r} here" for k in old if old[k] != new.get(k, old[k])
    ]
    if changed:
        raise InputError(
            f"{run} holds a different run ({'; '.join(changed[:3])}). Choose another --out, "
            f"or carry on with that one: `fdsic-train train --out {run}`."
        )


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM lets the step end, so that it can be saved. A second Ctrl-C does not.

    SIGTERM may well come twice: from a job scheduler, and again through torchrun.
    """
    asked = threading.Event()

    def ask(number: int, _: Any) -> None:
        if asked.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        asked.set()

    with handling_signals(ask):
        yield asked


def _lead(
    learner: Learner,
    steps: Iterator[tuple[dict[str, Any], bool]],
    run: Path,
    checkpoint_seconds: float,
) -> dict[str, Any]:
    """The first process's loop, which also reports and saves."""
    config = learner.config
    parameters = sum(p.numel() for p in learner.network.parameters())
    resumed_at = learner.done
    settings = json.dumps({"kind": learner.kind, **dataclasses.asdict(config)}, indent=2)
    checkpoint.replace_file(run / "config.json", f"{settings}\n".encode())
    metrics = Metrics(run, resumed_at)
    if resumed_at == 0:  # so that `train --out` alone can resume even the earliest kill
        checkpoint.save(learner.snapshot(), run)
    resuming = f", resuming at step {resumed_at}" if resumed_at else ""
    say(
        f"{learner.kind} model, {parameters:,} parameters, on {learner.processes.count} × "
        f"{learner.processes.device.type}{resuming}"
    )
    every = max(1, config.steps // METRIC_ROWS)
    saved_at = plotted_at = time.monotonic()
    refresh = 0.2 if sys.stderr.isatty() else 30
    with tqdm(total=config.steps, initial=resumed_at, unit="step", mininterval=refresh) as bar:
        for scalars, last in steps:
            metrics.add(scalars)
            now = time.monotonic()
            saving = last or now - saved_at >= checkpoint_seconds
            if saving or learner.done % every == 0:
                scores = learner.validate() if saving else {}
                row = metrics.flush(learner.done, cpu_seconds=learner.cpu_seconds, **scores)
                shown = [name for name in row if name == "loss" or name.endswith("_db")]
                bar.set_postfix({name: f"{row[name]:.4g}" for name in shown[:3]}, refresh=False)
            if saving:
                checkpoint.save(learner.snapshot(), run)
                saved_at = now
            if last or (saving and now - plotted_at >= 300):
                metrics.plot()
                plotted_at = now
            bar.update()
    if learner.done < config.steps:
        say(f"Saved step {learner.done}. Run the command again to resume.")
    final = metrics.rows[-1] if metrics.rows else {"step": learner.done}
    return {"kind": learner.kind, "parameters": parameters, "out": str(run), **final}
