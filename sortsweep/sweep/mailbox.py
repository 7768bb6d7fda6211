"""Calls from workers to the driver, relayed by an actor. Workers need no disk and no route of their own."""

import asyncio
import itertools
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


class Dismissed(Exception):
    """The driver wants no more of this worker's trial for now."""


class _Mailbox:
    def __init__(self) -> None:
        self.requests: asyncio.Queue[tuple[int, tuple[Any, ...]]] = asyncio.Queue()
        self.waiting: dict[int, asyncio.Future[Any]] = {}
        self.numbers = itertools.count()

    async def call(self, *request: Any) -> Any:
        number = next(self.numbers)
        reply = self.waiting[number] = asyncio.get_running_loop().create_future()
        self.requests.put_nowait((number, request))
        return await reply

    async def exchange(self, replies: list[tuple[int, Any]]) -> list[tuple[int, tuple[Any, ...]]]:
        """Deliver the driver's replies, and wait for more requests."""
        for number, reply in replies:
            if not (future := self.waiting.pop(number)).done():
                future.set_result(reply)
        first = await self.requests.get()
        return [first, *(self.requests.get_nowait() for _ in range(self.requests.qsize()))]


@contextmanager
def serving(handle: Callable[..., Any], on_failure: Callable[[Exception], None]) -> Iterator[str]:
    """Answer requests with `handle`, one at a time, in a thread. Yields the name that workers `call`."""
    name = f"sortsweep-{uuid.uuid4().hex}"
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor: Any = ray.remote(_Mailbox).options(name=name, num_cpus=0, scheduling_strategy=here).remote()
    closing = threading.Event()

    def answer() -> None:
        replies: list[tuple[int, Any]] = []
        try:
            while not closing.is_set():
                replies = [(number, handle(*request)) for number, request in ray.get(actor.exchange.remote(replies))]
        except Exception as error:
            if not closing.is_set():
                on_failure(error)

    thread = threading.Thread(target=answer, name="mailbox", daemon=True)
    thread.start()
    try:
        yield name
    finally:
        closing.set()
        ray.kill(actor)
        thread.join(10)


_actor = lru_cache(maxsize=1)(ray.get_actor)


def call(name: str, *request: Any) -> Any:
    """On a worker: the driver's reply."""
    try:
        reply: Any = ray.get(_actor(name).call.remote(*request))
    except (ray.exceptions.RayError, ValueError) as error:
        raise Dismissed from error
    if isinstance(reply, Dismissed):
        raise reply
    return reply
