"""Reading a file with DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from jaxbayes.errors import InputError
from jaxbayes.files import NO_PROGRESS_BAR

_WANTED = ("Error", "Expected", "Invalid", "Value with", "It was not", "Maximum", "Binder")


@contextmanager
def connection(problem: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """`problem` begins the message if the file cannot be read."""
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            yield database.execute(NO_PROGRESS_BAR)
    except duckdb.OutOfMemoryException as error:
        raise MemoryError from error
    except (duckdb.Error, OSError, pa.ArrowInvalid) as error:  # as Arrow passes DuckDB's on
        # Without DuckDB's echo of the line, or its advice on options that we lack.
        lines = str(error).split("Possible")[0].split("The search space")[0].splitlines()
        cause = " ".join(line.strip()[:200] for line in lines if line.startswith(_WANTED))
        raise InputError(f"{problem} {cause}") from None


def in_chunks(rows: duckdb.DuckDBPyRelation, cells: int | None) -> Iterator[pa.Table]:
    """At least one chunk, of about so many cells or of all."""
    reader = rows.to_arrow_reader(max(1024, (cells or 2**22) // len(rows.columns)))
    chunks = (pa.table(batch) for batch in reader) if cells else iter([reader.read_all()])
    yield next(chunks, reader.schema.empty_table())
    yield from chunks
