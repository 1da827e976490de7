"""Where training runs: one CPU or GPU, or one of the processes that `torchrun` started."""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from fdsic_core.errors import InputError
from threadpoolctl import threadpool_limits
from torch import distributed

Value = TypeVar("Value")


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    def share(self, batch_size: int) -> int:
        return batch_size // self.count + (self.rank < batch_size % self.count)

    def on_first(self, action: Callable[[], Value]) -> Value:
        """Only the first process acts, and all get its result or its error.

        Machines therefore need no shared file system.
        """
        box: list[Any] = [None]
        if self.rank == 0:
            try:
                box[0] = action()
            except (InputError, OSError) as error:
                box[0] = error
        if self.count > 1:
            distributed.broadcast_object_list(box, 0)
        if isinstance(box[0], Exception):
            raise box[0]
        return box[0]

    def any(self, flag: bool) -> bool:
        """Whether it holds in any process. Each waits here for the others."""
        if self.count == 1:
            return flag
        votes = torch.tensor([float(flag)], device=self.device)
        distributed.all_reduce(votes)
        return bool(votes)

    def sum_gradients(self, parameters: list[torch.nn.Parameter]) -> None:
        """One exchange a step. Unlike DistributedDataParallel, it lets a loss call any method."""
        if self.count == 1:
            return
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        distributed.all_reduce(flat)
        for p, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
            p.grad = part.view_as(p).to(p.dtype)

    def half_type(self) -> torch.dtype | None:
        """The narrow type for mixed precision; None on a CPU that would only emulate one."""
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return torch.bfloat16 if native else torch.float16
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
        return torch.bfloat16 if native else None


@contextmanager
def join(device: str) -> Iterator[Processes]:
    # oneDNN compiles a kernel for each shape, and every context length brings new ones.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32768")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    place = _open_gpu() if device == "cuda" else torch.device("cpu")
    # numpy and scipy each bring BLAS threads, which spin against torch's between small solves.
    with threadpool_limits(1, "blas"):
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield Processes(place)
            return
        # The optimisers import this, and its default arguments keep whichever group exists then.
        # A group that is kept still has its threads at exit, and they abort the process.
        importlib.import_module("torch.distributed.nn")
        distributed.init_process_group("nccl" if device == "cuda" else "gloo")
        try:
            yield Processes(place, distributed.get_rank(), distributed.get_world_size())
        finally:
            distributed.destroy_process_group()


def _open_gpu() -> torch.device:
    gpus, wanted = torch.cuda.device_count(), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    index = int(os.environ.get("LOCAL_RANK", 0))
    if not gpus:
        raise InputError(
            f"No CUDA device is available to torch {torch.__version__}. "
            "Use --device cpu, or install a CUDA build of torch."
        )
    if (needed := max(wanted, index + 1)) > gpus:
        raise InputError(
            f"Each of {needed} processes needs a GPU, but this machine has {gpus}. "
            f"Give torchrun --nproc-per-node {gpus}, or use --device cpu."
        )
    place = torch.device("cuda", index)
    torch.cuda.set_device(place)
    # Autograd's GPU thread warns if it begins with a matrix product, as the prior's loss makes it.
    torch.ones(1, device=place, requires_grad=True).square().backward()
    return place
