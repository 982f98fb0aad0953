"""The one table in a .zip, .bz2 or .xz file."""

import bz2
import lzma
import shutil
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jaxbayes.checks import listed
from jaxbayes.errors import InputError

MOST_UNPACKED_GIB = 32


def unpack(path: Path, folder: Path) -> Path:
    most = min(MOST_UNPACKED_GIB * 2**30, shutil.disk_usage(folder).free // 2)
    too_large = InputError(
        f"{path} unpacks to more than {most / 2**30:.3g} GiB. Unpack it first, or use .gz."
    )
    try:
        with ExitStack() as stack:
            packed: Any
            if path.suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                member = _only_member(path, archive)
                if member.file_size > most:
                    raise too_large
                name, packed = Path(member.filename).name, archive.open(member)
            else:
                name, packed = (
                    path.stem,
                    (bz2 if path.suffix.lower() == ".bz2" else lzma).open(path),
                )
            with packed, (target := folder / name).open("wb") as plain:
                while block := packed.read(2**20):
                    if plain.write(block) and plain.tell() > most:
                        raise too_large
    except (zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"Cannot unpack {path} ({error}). Pack it again, with no password."
        ) from None
    return target


def _only_member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        m for m in archive.infolist() if not (m.is_dir() or Path(m.filename).name.startswith("."))
    ]
    if len(members) != 1 or members[0].filename.lower().endswith(".parquet"):
        names = listed(member.filename for member in members)
        raise InputError(
            f"{path} holds {names or 'nothing'}. Unpack it, and give the table itself."
        )
    return members[0]
