"""The errors that commands report in one line, without a traceback."""

REBUILD = (
    "build again with `./run demo` in a checkout, or with "
    "`pip install --force-reinstall --no-deps --no-cache-dir` and what you installed from"
)


class InputError(ValueError):
    """A file, option or model cannot be used. The message names the cause and the fix."""


class InstallationError(ImportError):
    """The message names the fix."""


class BlockError(RuntimeError):
    """A block's thread died. The message names the block and the reason."""


def brief(error: Exception, most: int = 200) -> str:
    """A library's message, on one line."""
    return " ".join(str(error).split())[:most]


def require_known_version(path: object, noun: str, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(
            f"{path} has {noun} format {version}, but this gr-fdsic reads up to {newest}. "
            "Upgrade gr-fdsic."
        )
