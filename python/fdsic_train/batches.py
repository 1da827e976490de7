"""Each step's batch, drawn as it is needed or ahead of time by worker processes.

A batch depends only on (seed, step, rank), so the workers change no result.
"""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from fdsic_core.errors import InputError
from fdsic_core.output.console import STOP_SIGNALS, tune_allocator
from threadpoolctl import threadpool_limits

from fdsic_train import presets
from fdsic_train.processes import Processes
from fdsic_train.recipe import Recipe, Step, TrainingConfig

USUAL_WORKERS = 4


def micro_steps(config: TrainingConfig, processes: Processes, index: int) -> list[Step]:
    """This process's share of a step, in micro-batches. Also seeds torch's CPU generator."""
    rng = np.random.default_rng((config.seed, index, processes.rank))
    torch.default_generator.manual_seed(int(rng.integers(1 << 63)))
    share = processes.share(config.batch_size)
    most = config.micro_batch or share
    sizes = (min(most, share - used) for used in range(0, share, most))
    return [Step(index, index / config.steps, size, rng, processes.device) for size in sizes]


def usual_workers(recipe: Recipe, processes: Processes) -> int:
    """A GPU would wait for the simulation. On a CPU, workers would take cores from the network."""
    if processes.device.type == "cpu" or not recipe.draws_ahead:
        return 0
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(0, min(USUAL_WORKERS, cores - 1))


@contextmanager
def drawn_ahead(
    kind: str, config: TrainingConfig, processes: Processes, first: int, workers: int
) -> Iterator[Iterator[list[Any]]]:
    """For each step from `first`, what `Recipe.draw` gives for its micro-batches."""
    # A fork would inherit the run's lock, and hold it after this process is killed.
    context, pipes = multiprocessing.get_context("spawn"), []
    on_cpu = replace(processes, device=torch.device("cpu"))
    with ExitStack() as running:
        for start in range(first, min(first + workers, config.steps)):
            ours, theirs = context.Pipe()
            indices = range(start, config.steps, workers)
            worker = context.Process(target=_work, args=(kind, config, on_cpu, indices, theirs))
            worker.start()
            theirs.close()
            pipes.append(running.enter_context(ours))
            running.callback(worker.join)
            running.callback(worker.kill)
        yield (_receive(pipes[turn % workers]) for turn in range(config.steps - first))


def _receive(pipe: Connection) -> list[Any]:
    try:
        message = pipe.recv()
    except (EOFError, OSError):
        raise InputError(
            "A worker that draws batches has died. Resume with fewer --workers, or with 0."
        ) from None
    if isinstance(message, Exception):
        raise message
    return message


def _work(
    kind: str, config: TrainingConfig, processes: Processes, indices: range, pipe: Connection
) -> None:
    # These reach the whole job, and the trainer still needs the step that it is about to save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    tune_allocator()
    # A full pipe keeps a worker from running far ahead, and a broken one ends it.
    with threadpool_limits(1), suppress(ConnectionError):
        try:
            recipe = presets.make_recipe(kind, config)
            recipe.prepare()
            for index in indices:
                pipe.send([recipe.draw(step) for step in micro_steps(config, processes, index)])
        except (InputError, OSError) as error:
            pipe.send(error)
