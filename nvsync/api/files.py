"""Finding the IR files of a source tree, and replacing a file without ever leaving half of it."""

# Importing pathlib would slow the start of `nvsync upgrade`.
# ruff: noqa: PTH101, PTH105, PTH108, PTH110, PTH112, PTH113, PTH116, PTH118, PTH119, PTH120, PTH123

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress

from nvsync.errors import InputError, Location

# Whatever file lies behind one of these is the shell's, which may be appending to it.
_DESCRIPTOR = r"/dev/std(?:out|err)|/(?:dev|proc/self)/fd/\d+"
_ACL = "system.posix_acl_access"


def ir_files(paths: Iterable[str]) -> list[str]:
    """The paths, with each folder replaced by the .ll files below it. No file is listed twice.

    A folder that cannot be listed stays, so that reading it reports the cause.
    """
    found: dict[str, str] = {}
    for path in paths:
        for file in _walk(path) if path != "-" and os.path.isdir(path) else [path]:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _walk(top: str) -> Iterator[str]:
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            yield folder
            continue
        visible = [entry for entry in entries if not entry.name.startswith(".")]
        folders += (e.path for e in reversed(visible) if e.is_dir(follow_symlinks=False))
        for entry in visible:
            # A broken link is listed, to be reported. A pipe is not, as reading it would block.
            path = entry.path
            if path.endswith(".ll") and (os.path.isfile(path) or not os.path.exists(path)):
                yield path


def replace_file(path: str | os.PathLike[str], data: bytes) -> None:
    """Writes a whole file or nothing. Its rights, owner and attributes stay, as does a symlink."""
    path = os.fspath(path)
    is_special = os.path.exists(path) and not os.path.isfile(path)
    try:
        if is_special or not os.path.basename(path) or re.fullmatch(_DESCRIPTOR, path):
            with open(path, "ab") as device:  # it cannot be replaced, and a folder is refused
                device.write(data)
        else:
            _replace(os.path.realpath(path), data)
    except OSError as error:
        location = Location(path or "''")
        raise InputError(f"cannot write the file: {error.strerror}", location=location) from None


def _replace(path: str, data: bytes) -> None:
    temporary = os.path.join(os.path.dirname(path), f".nvsync-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                _copy_access(path, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def _copy_access(original: str, path: str) -> None:
    status = os.stat(original)
    if hasattr(os, "chown"):
        with suppress(OSError):  # only root may give a file away; a group may still be possible
            os.chown(path, -1, status.st_gid)
            os.chown(path, status.st_uid, -1)
    if hasattr(os, "listxattr"):
        _copy_attributes(original, path)
    os.chmod(path, stat.S_IMODE(status.st_mode))


def _copy_attributes(original: str, path: str) -> None:
    """Without its ACL, a file's group would get the rights of the ACL's mask."""
    try:
        names = os.listxattr(original)
    except OSError:  # the file system has none
        return
    with suppress(OSError):  # A new file inherits one from its folder.
        os.removexattr(path, _ACL)
    for name in names:
        # Some, such as a security label, are the system's to set.
        with nullcontext() if name == _ACL else suppress(OSError):
            os.setxattr(path, name, os.getxattr(original, name))
