"""Packed files: the one table in an archive, and whether a compressed file is whole."""

import bz2
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from jaxbayes.checks import listed
from jaxbayes.errors import InputError
from jaxbayes.files import PARQUET_SUFFIXES, compression_of, in_temporary_folder

MOST_UNPACKED_GIB = 32
_BLOCK = 2**20
_OPENERS: dict[str, Callable[[Path], IO[bytes]]] = {".bz2": bz2.open, ".xz": lzma.open}
_DAMAGE = (zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, RuntimeError, UnicodeError)


def unpack(path: Path, folder: Path) -> Path:
    most = min(MOST_UNPACKED_GIB * 2**30, shutil.disk_usage(folder).free // 2)
    too_large = InputError(
        f"{path} unpacks to more than {most / 2**30:.3g} GiB, which is more than the temporary "
        "folder may take. Unpack it first, or use .gz."
    )
    with unpacking(path), ExitStack() as stack:
        packed: IO[bytes]
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            member = _only_member(path, archive)
            if member.file_size > most:
                raise too_large
            name, packed = member.filename, archive.open(member)
        else:
            name, packed = path.stem, _OPENERS.get(path.suffix.lower(), plain_stream)(path)
        target = folder / Path(name).name[-60:]  # which keeps its suffixes, and fits any disk
        with packed, in_temporary_folder(f"unpack {path}"), target.open("wb") as plain:
            for block in _blocks(path, packed):
                if plain.write(block) and plain.tell() > most:
                    raise too_large
    return target


def plain_stream(path: Path) -> pa.NativeFile:
    return pa.input_stream(str(path), compression=compression_of(path))


def plain_size(path: Path, name: Path) -> int:
    """Reads a compressed file through: DuckDB ignores a wrong checksum and a missing end."""
    if not compression_of(path):
        return path.stat().st_size
    with plain_stream(path) as stream:
        return sum(map(len, _blocks(name, stream)))


@contextmanager
def unpacking(path: Path, remedy: str = "Pack it again, with no password.") -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file.") from None
    except (*_DAMAGE, OSError) as error:
        raise InputError(
            f"Cannot unpack {path}: it is damaged, encrypted or not what its name says "
            f"({str(error)[:200] or 'it ends early'}). {remedy}"
        ) from None


def _blocks(path: Path, packed: IO[bytes]) -> Iterator[bytes]:
    with unpacking(path):
        while block := packed.read(_BLOCK):
            yield block


def _only_member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        m for m in archive.infolist() if Path(m.filename).name[:1] not in "." and not m.is_dir()
    ]
    if len(members) != 1 or members[0].filename.lower().endswith(PARQUET_SUFFIXES):
        names = listed(member.filename for member in members)
        raise InputError(
            f"{path} holds {names or 'nothing'}. Unpack it, and give the table itself."
        )
    return members[0]
