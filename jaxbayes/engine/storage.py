"""The files that results are saved in: a zip of one JSON header and plain NumPy arrays.

Nothing in one is ever run, and checksums catch damage in transit. See docs/fit-files.md.
"""

import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from jaxbayes import __version__
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike, replacing

Json: TypeAlias = dict[str, Any]

_HEADER = "header.json"


def write_archive(
    path: PathLike, kind: str, version: int, header: Json, arrays: Mapping[str, np.ndarray]
) -> None:
    header = {"format": kind, "version": version, "written_by": __version__} | header
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1))
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)


def kind_of(path: PathLike) -> str:
    with _opened(path) as archive:
        return str(json.loads(archive.read(_HEADER))["format"])


@contextmanager
def read_archive(
    path: PathLike, kind: str, newest: int
) -> Iterator[tuple[int, Json, dict[str, np.ndarray]]]:
    """The version, the header and the arrays. Whatever the block raises is put down to damage."""
    with _opened(path) as archive:
        header = json.loads(archive.read(_HEADER))
        if header.pop("format") != kind:
            raise ValueError("it holds something else")
        if (version := header.pop("version")) > newest:
            raise InputError(
                f"{path} is in format {version}, and this jaxbayes reads up to "
                f"format {newest}. Upgrade jaxbayes to open it."
            )
        header.pop("written_by", None)
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        yield version, header, {name: _array(name, archive) for name in names}


@contextmanager
def _opened(path: PathLike) -> Iterator[zipfile.ZipFile]:
    file = Path(path).expanduser()
    if not os.path.isfile(file):  # noqa: PTH113 (Path's raises if the name is too long)
        raise InputError(f"There is no fit file {path}. Check the path.")
    try:
        with zipfile.ZipFile(file) as archive:
            # Members are stored uncompressed, so none can be larger than the file.
            if sum(member.file_size for member in archive.infolist()) > file.stat().st_size:
                raise ValueError("it is compressed")
            yield archive
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file.") from None
    except Exception as error:  # damage can surface as almost any kind of exception
        raise InputError(
            f"{path} is damaged or is not a jaxbayes fit ({error}). "
            "Restore it from a copy, or fit and save again."
        ) from error


def _array(name: str, archive: zipfile.ZipFile) -> np.ndarray:
    member = io.BytesIO(archive.read(f"{name}.npy"))  # reading it whole verifies its checksum
    values = np.load(member, allow_pickle=False)
    if member.read(1):
        raise ValueError(f"{name} is longer than it says")
    return values
