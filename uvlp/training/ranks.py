"""The processes of a run, and how they agree.

They agree over gloo, on the host, so that doing so never waits for the device.
"""

import os
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from uvlp.config import differences, in_words
from uvlp.errors import UserError
from uvlp.training.interfaces import interface

T = TypeVar("T")
_POLL_SECONDS = 0.05
_LESS_MEMORY = "lower --train.micro-batch or pass --model.recompute; neither changes the result"


def _join(device: torch.device, timeout: timedelta) -> None:
    backend = "nccl" if device.type == "cuda" else "gloo"
    if name := interface():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    if "RANK" in os.environ:
        dist.init_process_group(backend, timeout=timeout)
        return
    # Alone, there is nobody to meet, so nothing need listen beyond the loopback interface.
    os.environ.update(LOCAL_RANK="0", NCCL_SOCKET_IFNAME="lo")
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1, timeout=timeout)


@cache  # a group keeps its sockets and threads for ever
def _hosts(timeout: timedelta) -> Any:
    return dist.new_group(backend="gloo", timeout=timeout)


@contextmanager
def explaining_failures(memory_cure: str = _LESS_MEMORY) -> Iterator[None]:
    """Turns a full device, and a dead or silent rank, into messages."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise UserError(f"the device ran out of memory; {memory_cure}") from None
    except RuntimeError as error:
        # gloo's errors are bare RuntimeErrors that name its source files.
        if not (isinstance(error, dist.DistError) or "gloo/transport" in str(error)):
            raise
        cause = re.sub(r"^\[.*?\] ", "", str(error)).splitlines()[0].partition(". ")[0]
        raise UserError(
            f"rank {os.environ.get('RANK', 0)} lost touch with another rank ({cause}). "
            "Look for that rank's own message, and run the same command again. If the ranks "
            "never met, name their network's interface in GLOO_SOCKET_IFNAME"
        ) from None


class Ranks:
    def __init__(self, timeout: float) -> None:
        self._timeout = timedelta(seconds=timeout)
        self.local_rank = int(os.environ.get("LOCAL_RANK", 0))
        self.device = torch.device("cpu")
        if torch.cuda.is_available():
            if self.local_rank >= (cards := torch.cuda.device_count()):
                raise UserError(f"this node has {cards} GPUs; start at most that many ranks on it")
            self.device = torch.device("cuda", self.local_rank)
            torch.cuda.set_device(self.device)
        if not dist.is_initialized():
            _join(self.device, self._timeout)
        self.rank, self.count = dist.get_rank(), dist.get_world_size()
        self.leads = self.rank == 0
        self._hosts: Any = _hosts(self._timeout)

    def apply_timeout(self) -> None:
        """DeepSpeed's own process groups would wait half an hour."""
        with warnings.catch_warnings(action="ignore"):  # its new name is not in torch 2.11
            for group in dist.distributed_c10d._world.pg_map:
                dist.distributed_c10d._set_pg_timeout(self._timeout, group)

    def sum(self, values: Sequence[float]) -> list[float]:
        if self.count == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(total, group=self._hosts)
        return total.tolist()

    def gather(self, value: T) -> list[T]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, group=self._hosts)
        return values

    def raise_together(self, failure: Exception | None) -> None:
        """If any rank has a failure, all raise, and say whose it is."""
        is_mistake = isinstance(failure, UserError | OSError)
        own = None if failure is None else str(failure) if is_mistake else repr(failure)
        messages = self.gather(own)
        if failure and not (is_mistake and self.count > 1):
            raise failure
        for rank, message in enumerate(messages):
            if message is not None:
                raise UserError(
                    message if set(messages) == {message} else f"rank {rank}: {message}"
                )

    @contextmanager
    def patiently(self) -> Iterator[None]:
        """For work with no collectives in it that takes some ranks far longer than others.

        All leave the block together. A busy rank keeps answering from a thread, so only a dead
        one trips the timeout.
        """
        done, failure = threading.Event(), None

        def answer_until_all_are_done() -> None:
            while self.sum([not done.wait(_POLL_SECONDS)])[0]:
                time.sleep(_POLL_SECONDS / 10)

        with ThreadPoolExecutor(1) as pool:
            answering = pool.submit(answer_until_all_are_done)
            try:
                yield
            except Exception as error:
                failure = error
            finally:
                done.set()
            answering.result()
        self.raise_together(failure)

    def one_a_node_first(self, build: Callable[[], T]) -> T:
        """For work that may download: the other ranks then find the files in place."""
        for downloads in (True, False):
            with self.patiently():
                if downloads == (self.local_rank == 0):
                    built = build()
        return built

    def check_same(self, values: dict[str, Any]) -> None:
        leaders, *others = self.gather(values)
        for rank, theirs in enumerate(others, 1):
            if found := differences(leaders, theirs):
                raise UserError(
                    f"rank {rank} differs from rank 0: {in_words(found, '{0} is {2}, not {1}')}. "
                    "Give every node the same command, data and version of uvlp"
                )
