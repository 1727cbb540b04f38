"""Gives the webhook an event loop of its own, so that it answers while a long cycle blocks the main one.

The API server waits only 5 seconds for the webhook, and then creates the pod without its cap. Python switches threads
every 5 milliseconds, so an answer needs a few of those turns however busy the main thread is.
"""

import asyncio
import threading
import types
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


@asynccontextmanager
async def loop_in_thread() -> AsyncIterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="webhook", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        await asyncio.to_thread(thread.join)
        loop.close()


async def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on another thread's loop, and waits for its result."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


@types.coroutine
def holding(lock: AbstractContextManager[object], work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Runs a coroutine with the lock held, and releases the lock whenever the coroutine is suspended.

    Whatever the lock guards then changes only at an `await`, just as it would on a single event loop.
    """
    resume: Callable[[Any], Any] = work.send
    value: Any = None
    while True:
        with lock:
            try:
                awaited = resume(value)
            except StopIteration as done:
                result: T = done.value
                return result
        try:
            resume, value = work.send, (yield awaited)
        except BaseException as error:  # A cancellation, for example, must reach the coroutine.
            resume, value = work.throw, error
