"""The process group and the collective operations of distributed training under `torchrun`.

Rank 0 runs the command, and the remaining ranks run the tasks that it broadcasts. In a single process, each collective
operation returns its input without communicating.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from io import BytesIO
from typing import Any, TypeVar

import torch
from torch import distributed as dist

from hopline.errors import DivergedError

Value = TypeVar("Value")

# The workers wait for as long as rank 0 builds tables. The long timeout does not hide a crash, because a process that
# exits closes its sockets immediately.
PROCESS_GROUP_TIMEOUT = timedelta(days=7)


@contextmanager
def open_process_group() -> Iterator[None]:
    """Join the process group. On a normal exit, rank 0 ends the worker loops by broadcasting None.

    After an exception nothing is broadcast, because the workers may be in another collective operation. `torchrun`
    terminates them instead.
    """
    has_gpu = torch.cuda.is_available()
    if has_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("cpu:gloo,cuda:nccl" if has_gpu else "gloo", timeout=PROCESS_GROUP_TIMEOUT)
    yield
    if get_rank() == 0:
        broadcast_object(None)
    # A Gloo thread needs the GIL to release the tensors of its last operation, and aborts the process if the
    # interpreter has begun to exit by then. A barrier has no tensors.
    dist.barrier()
    dist.destroy_process_group()


def run_worker_loop() -> None:
    """Run each task that rank 0 broadcasts, until rank 0 leaves the process group."""
    while task := broadcast_object(None):
        with suppress(DivergedError):  # rank 0 raises the same error, and may continue with another task
            task()


def broadcast_task(task: Callable[[], object]) -> None:
    """Start `task`, which must be picklable, on every rank except rank 0."""
    broadcast_object(task)


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def broadcast_object(value: Any) -> Any:
    """Return the `value` of rank 0 on every rank."""
    objects = [value]
    if get_world_size() > 1:
        dist.broadcast_object_list(objects, device=torch.device("cpu"))
    return objects[0]


def broadcast_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the `state` of rank 0 on every rank. The workers receive its tensors on the CPU, not on rank 0's GPU."""
    if get_rank() > 0:
        return torch.load(BytesIO(broadcast_object(None)), "cpu", weights_only=True)
    if get_world_size() > 1:
        buffer = BytesIO()
        torch.save(state, buffer)
        broadcast_object(buffer.getvalue())
    return state


def all_gather_objects(value: Value) -> list[Value]:
    """Return the `value` of every rank, in rank order."""
    values = [value] * get_world_size()
    if get_world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def all_reduce_sum(value: int) -> int:
    """Return the sum of `value` over all ranks."""
    if get_world_size() == 1:
        return value
    total = torch.tensor(value)
    dist.all_reduce(total)
    return int(total)
