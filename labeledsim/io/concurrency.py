"""Wait for many replies at once, on a bounded number of threads."""

from collections import deque
from collections.abc import Callable, Sequence
from threading import BoundedSemaphore, Thread

CONCURRENT_REQUESTS = 100
"""As many connections as aiohttp keeps, and well below any limit on open files."""
_spare_threads = BoundedSemaphore(CONCURRENT_REQUESTS)


def concurrently[Item, Result](
    request: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Make a request for each item, on this thread and on as many as the process has to spare.

    A request may itself call this function. With a fixed pool that would deadlock, and with a pool
    for each call the threads would multiply. After a failure, no more requests are started.
    """
    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}
    helpers: list[Thread] = []

    def take_one() -> bool:
        try:
            number, item = waiting.popleft()
        except IndexError:
            return False
        try:
            results[number] = request(item)
        except Exception as error:
            errors[number] = error
            waiting.clear()
        return True

    def help_out() -> None:
        try:
            while take_one():
                pass
        finally:
            _spare_threads.release()

    try:
        while waiting:
            while len(waiting) > 1 and _spare_threads.acquire(blocking=False):
                helpers.append(Thread(target=help_out, daemon=True))
                helpers[-1].start()
            take_one()
    finally:
        waiting.clear()  # On Ctrl-C, the helpers stop too.
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(items))]
