"""The members of a zip or tar archive. They are read in place unless they are compressed."""

import contextlib
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from fdsic_core.recordings.storage import Bytes, Extent, spill

Members = dict[str, Callable[[], Bytes]]


@contextlib.contextmanager
def members(path: Path) -> Iterator[Members]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            yield {name: partial(zip_member, path, zipped, name) for name in zipped.namelist()}
        return
    with path.open("rb") as file, tarfile.open(fileobj=file) as archive:

        def content(member: tarfile.TarInfo) -> Bytes:
            if archive.fileobj is file and not member.issparse():  # not compressed
                return Bytes.of(path, [Extent(member.offset_data, member.size)])
            stream = archive.extractfile(member)
            assert stream is not None
            return _unpack(stream)

        yield {member.name: partial(content, member) for member in archive if member.isfile()}


def zip_member(path: Path, archive: zipfile.ZipFile, name: str) -> Bytes:
    member = archive.getinfo(name)
    with archive.open(member) as stream:
        if member.compress_type != zipfile.ZIP_STORED:
            return _unpack(stream)
    # Before Python 3.12, zipfile seeks in a stored member by reading all that comes before.
    whole = Bytes.of(path)
    name_and_extra = struct.unpack("<26xHH", whole.read(member.header_offset, 30).tobytes())
    return whole.within([Extent(member.header_offset + 30 + sum(name_and_extra), member.file_size)])


def _unpack(stream: IO[bytes]) -> Bytes:
    return spill(iter(lambda: stream.read(1 << 20), b""))
