"""The text of a plain file, a compressed file or a pipe."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from compression import zstd
from pathlib import Path
from typing import IO, Any

from ...core.errors import InputError, Option
from ...core.text import format_values
from ..limits import check_limit

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
CHUNK_SIZE = 1 << 24


def _open_zip_member(path: Path, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [x for x in archive.namelist() if not (x.endswith("/") or "__MACOSX/" in x)]
        if len(names) != 1:
            raise ValueError(f"{path.name} must hold one file, not [{format_values(names)}].")
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_zip_member,
}
# zipfile raises RuntimeError for an encrypted member.
DECOMPRESSION_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
)


def _read_stream(stream: IO[bytes], quantity: str) -> bytearray:
    data = bytearray()
    while chunk := stream.read(CHUNK_SIZE):
        data += chunk
        check_limit(len(data), quantity, "Save the data as a plain CSV or Parquet file.")
    return data


def _read_bytes(path: Path) -> bytes | bytearray:
    if open_compressed := DECOMPRESSORS.get(path.suffix.lower()):
        try:
            with open_compressed(path, "rb") as stream:
                return _read_stream(stream, "bytes after decompression")
        except DECOMPRESSION_ERRORS as error:
            raise ValueError(f"{path.name} cannot be decompressed ({error}).") from None
    if path.is_file():
        return path.read_bytes()
    with path.open("rb") as stream:
        return _read_stream(stream, "bytes in a pipe")


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """Return a file's text and its encoding, which by default is one of `ENCODINGS`."""
    from charset_normalizer import from_bytes

    data = _read_bytes(path)
    if encoding is None:
        match = from_bytes(data, cp_isolation=ENCODINGS, threshold=1.0).best()
        text = None if match is None else str(match)
        encoding = "Unicode or cp1252" if match is None else match.encoding
    else:
        try:
            text = data.decode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding such as 'cp1252'.") from None
        except UnicodeDecodeError:
            text = None
    if text is None or "\0" in text:
        raise InputError(
            t"{path.name} is not {encoding} text, or has NUL bytes. Pass its encoding, such as "
            t"{Option('encoding', 'utf-16-le')}, or save it as CSV UTF-8. A workbook, or a "
            t"Parquet, Stata, SPSS, SAS or compressed file, needs its own extension."
        )
    return text.removeprefix("\ufeff"), encoding
