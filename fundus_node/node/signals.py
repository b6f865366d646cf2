"""How the node's processes wake and stop each other."""

import contextlib
import ctypes
import os
import select
import signal
import sys
from dataclasses import dataclass

_SET_PARENT_DEATH_SIGNAL = 1


class Bell:
    """Wakes one waiter. A pipe, because unlike a lock it survives a holder that is killed."""

    def __init__(self) -> None:
        self._out, self._in = os.pipe()
        for end in (self._out, self._in):
            os.set_blocking(end, False)

    def ring(self) -> None:
        with contextlib.suppress(BlockingIOError):  # full, so it is ringing already
            os.write(self._in, b".")

    def fileno(self) -> int:
        return self._out

    def wait(self, seconds: float, stop: "Stop") -> None:
        if self._out in select.select([self._out, stop.fileno()], [], [], seconds)[0]:
            os.read(self._out, 1 << 16)


@dataclass(frozen=True)
class Bells:
    """Only a shortcut: everyone also looks at the database once a second."""

    workers: tuple[Bell, ...] = ()
    destinations: tuple[Bell, ...] = ()

    def new_job(self) -> None:
        for bell in self.workers:
            bell.ring()

    def new_delivery(self) -> None:
        for bell in self.destinations:
            bell.ring()


class Stop:
    """True after SIGTERM or SIGINT, or once `parent` has died."""

    def __init__(self, parent: int | None = None) -> None:
        self._parent = parent
        if parent and sys.platform == "linux":  # also ends a process that is stuck in a decoder
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        self._signalled = False
        self._bell = Bell()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    def _on_signal(self, *_: object) -> None:
        self._signalled = True
        self._bell.ring()

    def __bool__(self) -> bool:
        return self._signalled or self._parent not in (None, os.getppid())

    def fileno(self) -> int:
        """Readable from the signal on."""
        return self._bell.fileno()

    def sleep(self, seconds: float) -> None:
        select.select([self], [], [], seconds)
