"""The errors that commands report in one line, without a traceback."""


class InputError(ValueError):
    """A file, option or model cannot be used. The message names the cause and the fix."""


class BlockError(RuntimeError):
    """A block's thread died. The message names the block and the reason."""
