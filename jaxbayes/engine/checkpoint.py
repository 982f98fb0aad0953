"""Checkpoints. A run is fixed by its seed, so it is enough to keep what was slow to compute:
a second run retraces the first in moments, and goes on from where that one stopped."""

import copy
import hashlib
import io
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from jaxbayes.engine import cluster
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike, writable_path

Arrays = Sequence[np.ndarray]

_SAVE_SECONDS = 1.0
_OWNER = b"owner"


class Checkpoint:
    """Without a file it keeps nothing."""

    def __init__(
        self, found: dict[bytes, bytes] | None = None, file: sqlite3.Connection | None = None
    ) -> None:
        self._found, self._file = found, file
        self._writing, self._saved = threading.Lock(), time.monotonic()
        self._prefix: tuple[object, ...] = ()
        self.finished = False

    def part(self, name: object) -> "Checkpoint":
        """In the same file, for another density whose inputs may be the same."""
        part = copy.copy(self)
        part._prefix = (*self._prefix, name)
        return part

    def recall(self, inputs: Sequence[object], compute: Callable[[], Arrays]) -> Arrays:
        if self._found is None:
            return compute()
        key = digest([*self._prefix, *inputs])
        if key in self._found:
            # Damage can surface as almost any exception, and costs only the time to compute again.
            with suppress(Exception):
                return list(np.load(io.BytesIO(self._found[key]), allow_pickle=False).values())
        result, packed = compute(), io.BytesIO()
        if self._file is not None:
            np.savez(packed, *result)
            with self._writing:
                self._file.execute("REPLACE INTO journal VALUES (?, ?)", (key, packed.getvalue()))
                if time.monotonic() > self._saved + _SAVE_SECONDS:
                    self._file.commit()
                    self._saved = time.monotonic()
        return result


@contextmanager
def open_checkpoint(
    path: PathLike | None, owner: Callable[[], Sequence[object]]
) -> Iterator[Checkpoint]:
    """`owner` gives what identifies the model and its data. Process 0 alone keeps the file."""
    if path is None:
        yield Checkpoint()
        return
    leads = cluster.rank() == 0
    try:
        found = cluster.gathered(
            lambda: _read(writable_path(path), digest(owner())) if leads else {}
        )
        if not leads:
            yield Checkpoint(found[0])
            return
        with closing(sqlite3.connect(writable_path(path), check_same_thread=False)) as file:
            checkpoint = Checkpoint(found[0], file)
            try:
                yield checkpoint
            finally:
                file.commit()
    except sqlite3.Error as error:
        raise _unwritten(path, error) from error
    if checkpoint.finished:
        writable_path(path).unlink(missing_ok=True)


def digest(parts: Sequence[object]) -> bytes:
    total = hashlib.sha256()
    for part in parts:
        total.update(part.tobytes() if hasattr(part, "tobytes") else repr(part).encode())
    return total.digest()


def _read(path: Path, owner: bytes) -> dict[bytes, bytes]:
    try:
        with closing(sqlite3.connect(path)) as file:
            if not file.execute("SELECT 1 FROM sqlite_master").fetchone():
                file.execute("BEGIN")
                file.execute("CREATE TABLE journal (key BLOB PRIMARY KEY, value BLOB)")
                file.execute("INSERT INTO journal VALUES (?, ?)", (_OWNER, owner))
                file.commit()
            found = dict(file.execute("SELECT key, value FROM journal"))
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            if not path.stat().st_size:
                path.unlink()
            raise _unwritten(path, error) from error
        raise InputError(
            f"Cannot use {path} as a checkpoint ({error}). Choose another name."
        ) from None
    if found.get(_OWNER) != owner:
        raise InputError(
            f"{path} is the checkpoint of another model or other data. "
            "Delete it to start afresh, or choose another name."
        )
    return found


def _unwritten(path: PathLike, error: sqlite3.Error) -> InputError:
    return InputError(
        f"Cannot write the checkpoint {path}: {error}. Free some space, and run again."
    )
