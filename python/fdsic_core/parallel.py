"""Shares a model's batches among the cores. ONNX Runtime releases the GIL while it runs."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

THREADS = min(4, os.cpu_count() or 1)

Batch = TypeVar("Batch")
Result = TypeVar("Result")


def map_batches(run: Callable[[Batch], Result], batches: Sequence[Batch]) -> list[Result]:
    if len(batches) < 2:
        return [run(batch) for batch in batches]
    with ThreadPoolExecutor(THREADS) as workers:
        try:
            results = workers.map(run, batches)
        except RuntimeError:  # the main thread has returned, and a flowgraph runs on
            results = map(run, batches)
        return list(results)
