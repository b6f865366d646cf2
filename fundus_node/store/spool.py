"""The received files. Each is named by its hash, so no name holds patient data."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path

from fundus_node.errors import StoreError

RESERVE_BYTES = 256 << 20  # kept free, so that the work already accepted can finish
_ABANDONED_SECONDS = 3600
_CACHED_BYTES = 8 << 20  # for more, fresh pages of cache cost more than reading the file back


class Spool:
    def __init__(self, data_dir: Path) -> None:
        self._root = data_dir / "spool"
        self._incoming = self._root / "incoming"

    def prepare(self) -> None:
        """Make the folders, and sweep up what a crash left half written."""
        try:
            self._root.mkdir(mode=0o700, exist_ok=True)
            for folder in (self._incoming, *(self._root / f"{n:02x}" for n in range(256))):
                folder.mkdir(mode=0o700, exist_ok=True)
            for folder in (self._root, self._root.parent):
                _sync(folder)
            for leftover in self._incoming.iterdir():
                with contextlib.suppress(FileNotFoundError):  # another receiver just finished it
                    if leftover.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                        leftover.unlink()
        except OSError as error:
            raise StoreError(f"cannot use {error.filename}: {error.strerror}") from None

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._root).free

    def path(self, name: str) -> Path:
        return self._root / name

    def read(self, name: str) -> bytes:
        try:
            return self.path(name).read_bytes()
        except OSError as error:
            raise StoreError(f"cannot read {name} in the spool: {error.strerror}") from None

    def remove(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)

    def add(self, digest: str | Future[str], *parts: bytes | memoryview, reserve: int = 0) -> str:
        """Write a file durably, and return its name. Its digest may still be under way."""
        try:
            if self.free_bytes() < reserve + sum(map(len, parts)):
                raise StoreError("the spool's disk is nearly full")
            descriptor, unfinished = tempfile.mkstemp(dir=self._incoming)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.writelines(parts)
                    file.flush()
                    os.fsync(descriptor)
                    if file.tell() > _CACHED_BYTES and hasattr(os, "posix_fadvise"):
                        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
                digest = digest.result() if isinstance(digest, Future) else digest
                name = f"{digest[:2]}/{digest}.dcm"
                Path(unfinished).replace(self.path(name))
            finally:
                Path(unfinished).unlink(missing_ok=True)
            _sync(self.path(name).parent)
        except OSError as error:
            raise StoreError(f"cannot write to the spool: {error.strerror}") from None
        return name


def digest_of(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
