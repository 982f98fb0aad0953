"""Whatever a user passes as data, as a table that is either held whole or read in chunks."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from jaxbayes.checks import listed
from jaxbayes.errors import InputError
from jaxbayes.files import (
    ARCHIVE_SUFFIXES,
    JSON_SUFFIXES,
    PARQUET_SUFFIXES,
    UNREAD_SUFFIXES,
    WORKBOOK_SUFFIXES,
    compression_of,
    format_suffix,
    in_temporary_folder,
    matching_files,
)
from jaxbayes.readers.formats import csv_cells, json_tables, separator_of, workbook_cells
from jaxbayes.readers.grid import tables_in
from jaxbayes.readers.table import Table, from_memory
from jaxbayes.readers.unpacking import plain_size, unpack

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_MOST_CELLS_HELD = 2**24
_CHUNK_CELLS = 2**20
_TEXT_BYTES_A_CELL = 4  # text takes several times the memory of the numbers that it spells


class _File:
    """One file, whole or in chunks. A file that changes while it is in use is refused."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(
                f"{path} is not a file. For a folder, give a pattern like {path}/*.csv."
            )
        self.path, self._suffix = path, path.suffix.lower()
        if format_suffix(path) in UNREAD_SUFFIXES:
            raise InputError(f"Cannot read {path}. Save it as Parquet, CSV, JSON Lines or xlsx.")
        self._stamp = self._stamped()

    @cached_property
    def cells(self) -> float:
        """Roughly, and without parsing them."""
        if self._suffix in PARQUET_SUFFIXES:
            with self._reading():
                return float(self._parquet().metadata.num_rows * len(self.known_names or ()))
        if format_suffix(self.path) in WORKBOOK_SUFFIXES:  # which can only be read whole
            return 0.0
        with self._reading():
            return self._plain[1] / _TEXT_BYTES_A_CELL

    @cached_property
    def known_names(self) -> tuple[str, ...] | None:
        """The columns, if the format lists them."""
        if self._suffix not in PARQUET_SUFFIXES:
            return None
        with self._reading():
            return tuple(self._parquet().schema_arrow.names)

    def whole(self) -> Table:
        if (names := self.known_names) is None:
            return next(self._text(None))
        with self._reading():
            file = self._parquet()

        @cache
        def load(position: int) -> pa.ChunkedArray:
            with self._reading():
                column = self._parquet().read([names[position]]).column(0)
                column.validate(full=True)
                if len(column) != file.metadata.num_rows:
                    raise pa.ArrowInvalid("It does not have the rows that it says.")
                return column

        return Table(names, load, ((str(self.path), file.metadata.num_rows),))

    def chunks(self, columns: Sequence[str] | None) -> Iterator[Table]:
        """At least one, with at least these columns."""
        if self.known_names is None:
            yield from self._text(_CHUNK_CELLS)
            return
        with self._reading():
            file, before = self._parquet(), 0
            if not file.metadata.num_rows:
                yield self.whole()
            rows = max(1024, _CHUNK_CELLS // max(4, len(columns or self.known_names)))
            for batch in file.iter_batches(rows, columns=columns):
                self._require_unchanged()
                batch.validate(full=True)
                yield replace(Table.of(str(self.path), pa.table(batch)), rows_before=before)
                before += len(batch)

    def _text(self, cells: int | None) -> Iterator[Table]:
        with self._reading():
            before, (parts, semicolons) = 0, self._parts(cells)
            for table, skipped in parts:
                self._require_unchanged()
                chunk = Table.of(str(self.path), table)
                yield replace(chunk, skipped=skipped, rows_before=before, semicolons=semicolons)
                before += len(table)

    def _parts(self, cells: int | None) -> tuple[Iterator[tuple[pa.Table, int]], bool]:
        """The chunks with their counts of skipped rows, and whether semicolons separate cells."""
        path, name = self._plain[0], self.path
        if (kind := format_suffix(path)) in WORKBOOK_SUFFIXES:
            return tables_in(name, iter([workbook_cells(path, name)])), False
        if kind in JSON_SUFFIXES and self._plain[1]:  # an empty file is said to be so below
            return ((table, 0) for table in json_tables(path, name, cells)), False
        separator = separator_of(path, name)
        return tables_in(name, csv_cells(path, name, separator, cells)), separator.mark == ";"

    @cached_property
    def _plain(self) -> tuple[Path, int]:
        """The table and its size. One from an archive lasts as long as this object."""
        path = self.path
        needs_seeking = compression_of(path) and format_suffix(path) in WORKBOOK_SUFFIXES
        if self._suffix in ARCHIVE_SUFFIXES or needs_seeking:
            with in_temporary_folder(f"unpack {path}"):
                folder = tempfile.mkdtemp(prefix="jaxbayes-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            path = unpack(path, Path(folder))
        return path, plain_size(path, self.path)

    def _parquet(self) -> "ParquetFile":
        import pyarrow.parquet as pq

        # Otherwise whole row groups are read ahead, and kept.
        return pq.ParquetFile(
            self.path, pre_buffer=False, buffer_size=2**20, page_checksum_verification=True
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self._require_unchanged()
        try:
            yield
        except (InputError, pa.ArrowException, OSError, UnicodeError) as error:
            self._require_unchanged()
            if isinstance(error, InputError | MemoryError):
                raise
            kind = "Parquet" if self._suffix in PARQUET_SUFFIXES else "a table"
            raise InputError(
                f"Cannot read {self.path} as {kind}. Export it again. {error}"
            ) from None
        self._require_unchanged()

    def _stamped(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    def _require_unchanged(self) -> None:
        if self._stamped() != self._stamp:
            raise InputError(
                f"{self.path} was changed, cut short or removed while it was being read. "
                "Wait until it is complete, or work on a copy, and run again."
            ) from None


@dataclass(frozen=True)
class Source:
    head: Table  # the first chunk, or all of a table that is held
    files: tuple[_File, ...] = ()  # those that are read in chunks
    share: tuple[int, int] = (0, 1)  # which process this is, and of how many

    @property
    def streamed(self) -> bool:
        return bool(self.files)

    def chunks(self, columns: Sequence[str]) -> Iterator[Table]:
        """This process's share of the rows, with those of `columns` that there are."""
        if not self.streamed:
            return iter([self.head])
        names = list(dict.fromkeys(self.head.find(name) for name in columns if self.head.has(name)))
        process, processes = self.share
        if len(self.files) >= processes:
            return self._chunks(self.files[process::processes], names)
        return islice(self._chunks(self.files, names), process, None, processes)

    def require_same_files(self, seen_by_each: list[list[str]]) -> None:
        if any(names != seen_by_each[0] for names in seen_by_each):
            raise InputError(
                f"The processes see different files beside {self.head.source}. Give all of them "
                "the same pattern on a shared disk; each then reads its own share."
            )

    def _chunks(self, files: Sequence[_File], names: list[str]) -> Iterator[Table]:
        for file in files:
            for chunk in file.chunks(names):
                _require_same_columns(self.head, file, file.known_names or chunk.names)
                yield replace(chunk, head=self.head)


def open_source(
    data: object, *array_names: Sequence[object], share: tuple[int, int] = (0, 1)
) -> Source:
    """Files are read in chunks if they are large, or shared among processes."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        files = tuple(map(_File, matching_files(data)))
        if share[1] == 1 and sum(file.cells for file in files) <= _MOST_CELLS_HELD:
            return Source(_whole(os.fspath(data), files))
        heads = (next(file.chunks(None)) for file in files)
        head = next(heads)
        head = head if len(head) else next(filter(len, heads), head)
        for file in files:
            _require_same_columns(head, file, file.known_names or head.names)
        return Source(head, files, share)
    return Source(read_table(data, *array_names))


def read_table(data: object, *array_names: Sequence[object]) -> Table:
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return _whole(os.fspath(data), tuple(map(_File, matching_files(data))))
    return from_memory(data, array_names)


def _whole(pattern: str, files: tuple[_File, ...]) -> Table:
    first, *others = tables = [file.whole() for file in files]
    for file, table in zip(files, tables, strict=True):
        _require_same_columns(first, file, table.names)
    if not others:
        return first

    @cache
    def load(position: int) -> pa.ChunkedArray:
        name = first.names[position]
        try:
            parts = [pa.table([table.column(name)], ["values"]) for table in tables]
            return pa.concat_tables(parts, promote_options="permissive").column(0)
        except pa.ArrowException:
            raise InputError(
                f"Column {name!r} differs in type between the files {pattern}. Save them alike."
            ) from None

    parts = tuple(part for table in tables for part in table.parts)
    skipped, semicolons = sum(t.skipped for t in tables), any(t.semicolons for t in tables)
    return Table(first.names, load, parts, skipped=skipped, semicolons=semicolons)


def _require_same_columns(first: Table, file: _File, names: tuple[str, ...]) -> None:
    if odd := sorted({*first.names} ^ {*names}):
        raise InputError(
            f"{first.source} and {file.path} differ in the columns {listed(odd)}. "
            "Give files with the same columns."
        )
