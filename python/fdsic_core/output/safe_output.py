"""Output files that appear whole or not at all, and never cost the user a file they had."""

import contextlib
import errno
import itertools
import os
import resource
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from fdsic_core.errors import InputError


def check_outputs(
    outputs: Iterable[Path], inputs: Iterable[Path] = (), size: int = 0, others: Iterable[Path] = ()
) -> None:
    """Refuse, before any work, outputs that cannot be written or that alias another file."""
    taken = [(path, "an input") for path in inputs] + [(path, "another output") for path in others]
    for output in outputs:
        for other, role in taken:
            if _same_file(output, other):
                alias = "" if output == other else f" ({other})"
                raise InputError(f"{output} would overwrite {role}{alias}; choose another name")
        taken.append((output, "another output"))
        if descriptor(output) in (1, 2):
            raise InputError(f"{output} carries this command's report; name a file to write")
        if output.is_dir():
            raise InputError(f"{output} is a folder; name a file to write")
        if is_stream(output):
            continue
        folder = Path(os.path.realpath(output)).parent
        if not folder.is_dir():
            raise InputError(f"cannot write {output}: the folder {folder} does not exist")
        if not os.access(folder, os.W_OK):
            raise InputError(f"cannot write {output}: no permission to write in {folder}")
        if size > (free := _room(folder)):
            raise InputError(
                f"cannot write {output}: the disk is full or a size limit is set. It needs "
                f"{size / 1e6:,.2f} MB of space and has {free / 1e6:,.2f} MB"
            )


def user_path(text: str) -> Path:
    """With ~ expanded. As in a shell, the ~ of a user who does not exist stays."""
    return Path(os.path.expanduser(text))


def descriptor(path: Path) -> int | None:
    """The open file that `path` stands for, as /dev/stdout does for 1."""
    for _ in range(40):  # Linux follows no more links than this
        folder = os.path.realpath(path.parent)
        if folder == f"/proc/{os.getpid()}/fd" and path.name.isdigit():
            return int(path.name)
        if not path.is_symlink():
            break
        path = Path(folder, path.readlink())
    return None


def is_stream(path: Path) -> bool:
    """A device, a pipe or a file that is already open, which is written in place."""
    is_special = not path.is_file() or descriptor(path) is not None
    return path.exists() and not path.is_dir() and is_special


def keep_earlier(path: Path | None, overwrite: bool = False) -> list[str]:
    """Renames a file that is about to be replaced. Gives a note of that, for the user."""
    if path is None or overwrite or is_stream(path):
        return []
    moved = _move_aside([Path(os.path.realpath(path))])
    return [f"the earlier {path.name} is kept as {new}" for new in moved]


@contextlib.contextmanager
def replacing(paths: Sequence[Path], moved: list[Path] | None = None) -> Iterator[list[BinaryIO]]:
    """Files that take the place of `paths` once all of them are complete.

    Given a list `moved`, what was there is kept under new names, which are added to it.
    """
    targets = [path if is_stream(path) else Path(os.path.realpath(path)) for path in paths]
    partial = {
        target: target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.partial")
        for target in targets
        if not is_stream(target)
    }
    try:
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(_open(partial.get(t, t))) for t in targets]
        if moved is not None:
            moved += _move_aside(list(partial))
        for target, temporary in partial.items():
            temporary.replace(target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise InputError(
                f"cannot write {paths[0]}: the disk is full or a size limit was reached "
                f"({error.strerror}); free some space or write elsewhere"
            ) from error
        raise
    finally:
        for temporary in partial.values():
            temporary.unlink(missing_ok=True)


def _open(path: Path) -> BinaryIO:
    """Opening an open file again by name would empty it, even under the shell's >>."""
    number = descriptor(path)
    return open(path if number is None else os.dup(number), "wb")


def _room(folder: Path) -> int:
    free, limit = shutil.disk_usage(folder).free, resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return free if limit == resource.RLIM_INFINITY else min(free, limit)


def _same_file(a: Path, b: Path) -> bool:
    if a.exists() and b.exists():
        return a.samefile(b) and a.is_file()
    return os.path.realpath(a) == os.path.realpath(b)


def _move_aside(paths: list[Path]) -> list[Path]:
    """Rename out.fc32 to out.old1.fc32, with one number for all, so that pairs stay pairs."""
    for number in itertools.count(1):
        names = {path: path.with_suffix(f".old{number}{path.suffix}") for path in paths}
        if not any(os.path.lexists(name) for name in names.values()):
            break
    return [old.rename(new) for old, new in names.items() if old.exists() and old.stat().st_size]
