"""Finding input files, and writing output files whole or not at all."""

import glob
import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbayes.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

PathLike = str | os.PathLike[str]

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
ARCHIVE_SUFFIXES = (".zip", ".bz2", ".xz")  # and DuckDB unpacks .gz and .zst as it reads
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
UNREAD_SUFFIXES = (".feather", ".arrow", ".7z", ".tar", ".tgz", ".pkl", ".rds", ".dta", ".sav")
_UNWRITTEN = (*WORKBOOK_SUFFIXES, *JSON_SUFFIXES, *ARCHIVE_SUFFIXES, *UNREAD_SUFFIXES)
_SCRATCH_NAME = re.compile(r"\.jaxbayes-(?P<host>\d+)-(?P<process>\d{1,9})-\w+\.part")
_ABANDONED_AFTER = 86_400  # seconds


def compression_of(path: PathLike) -> str | None:
    return _COMPRESSIONS.get(Path(path).suffix.lower())


def format_suffix(path: PathLike) -> str:
    """In lower case and under any compression: ".csv" for `USERS.CSV.GZ`."""
    return Path(Path(path).stem if compression_of(path) else path).suffix.lower()


def matching_files(pattern: PathLike) -> list[Path]:
    """The path itself if it exists, or else its matches as a glob, in order."""
    path = Path(pattern).expanduser()
    # os.path.exists, unlike Path's, takes a name that is too long as absent.
    found = [str(path)] if os.path.exists(path) else glob.glob(str(path))  # noqa: PTH110, PTH207
    if not found:
        raise InputError(f"There is no file {str(pattern)[:300]}. Check the path.")
    return sorted(map(Path, found))


def writable_path(path: PathLike) -> Path:
    """Resolve `path`, refusing a place where no file can be put."""
    try:
        target = Path(path).expanduser().resolve()
        is_special = target.exists() and not target.is_file()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another name.") from None
    if is_special:
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied. Choose another place.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch file that takes the place of `path` if the block succeeds."""
    target = writable_path(path)
    host = zlib.crc32(platform.node().encode())
    _remove_abandoned(target.parent, host)
    scratch = target.with_name(f".jaxbayes-{host}-{os.getpid()}-{secrets.token_hex(8)}.part")
    try:
        scratch.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Nothing was changed; free some space or choose another place."
        ) from error
    finally:
        scratch.unlink(missing_ok=True)


def _remove_abandoned(folder: Path, host: int) -> None:
    """Scratch files of killed writers. Only age can tell those of another machine."""
    for scratch in folder.glob(".jaxbayes-*.part"):
        if writer := _SCRATCH_NAME.fullmatch(scratch.name):
            import psutil

            is_dead = int(writer["host"]) == host and not psutil.pid_exists(int(writer["process"]))
            with suppress(OSError):  # it is another user's, or gone already
                if is_dead or time.time() - scratch.stat().st_mtime > _ABANDONED_AFTER:
                    scratch.unlink()


@contextmanager
def open_database(**settings: str | bool) -> Iterator["DuckDBPyConnection"]:
    import duckdb

    config = {"autoinstall_known_extensions": False, **settings}
    with duckdb_errors(), duckdb.connect(config=config) as database:  # type: ignore[arg-type]
        yield database.execute("SET enable_progress_bar = false")  # it would be on stdout


@contextmanager
def duckdb_errors() -> Iterator[None]:
    """Python's own errors for when memory or the disk fails DuckDB."""
    import duckdb

    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise MemoryError from error
    except duckdb.IOException as error:
        # The system's words come last, after a path, and at times inside a line of JSON.
        raise OSError(str(error).rpartition(": ")[2].partition('"')[0]) from error


@contextmanager
def in_temporary_folder(purpose: str) -> Iterator[None]:
    """Around work there, so that a full disk is blamed on neither the input nor the output."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot {purpose} in the temporary folder: {error.strerror or error}. "
            "Free some space there, or set TMPDIR."
        ) from None


def check_page(path: PathLike | None) -> None:
    """Refuse to write a page over another kind of file, which a slip in the arguments can name."""
    if path is None or Path(path).suffix.lower() in (".html", ".htm"):
        return
    if (target := writable_path(path)).exists():
        with target.open("rb") as file:
            if not b"<!doctype html".startswith(file.read(14).lower()):
                raise InputError(
                    f"{path} is not a page, and the report would replace it. "
                    "Give a name that ends in .html."
                )


def check_outputs(
    inputs: Sequence[PathLike | None],
    *others: PathLike | None,
    table: PathLike | None = None,
    page: PathLike | None = None,
) -> None:
    """Before any work is done: each output can be written, and overwrites no input."""
    if table and format_suffix(table) in _UNWRITTEN:
        raise InputError(f"Cannot write {table}: tables are written as .csv, .tsv or .parquet.")
    taken = [file.resolve() for pattern in filter(None, inputs) for file in matching_files(pattern)]
    for output in filter(None, (table, page, *others)):
        if (target := writable_path(output)) in taken:
            raise InputError(f"{output} is also an input or another output. Choose another name.")
        taken.append(target)
    check_page(page)
