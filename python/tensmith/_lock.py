"""A lock that is no deadlock in a child of fork(), where the thread that held it is gone."""

import os
import threading
import weakref

from tensmith.errors import ArgumentError


class Lock:
    """Reentrant.

    Args:
        owner: What it guards, if that cannot be trusted after a thread has vanished inside it.
    """

    def __init__(self, owner: str | None = None) -> None:
        self._lock, self._owner, self._was_abandoned = threading.RLock(), owner, False
        _locks.add(self)

    def __enter__(self) -> None:
        if self._was_abandoned and self._owner:
            raise ArgumentError(
                f"this process was forked while another thread was using the {self._owner}, so its "
                f"state may be half changed; make the {self._owner} again"
            )
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def _enter_child(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock, self._was_abandoned = threading.RLock(), True


def _enter_child() -> None:
    for lock in _locks:
        lock._enter_child()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_enter_child)
