"""The exceptions that sortsweep raises, and the functions that turn any exception into a message for the user."""

import errno
import re

FULL_DISK = "the disk is full. Free some space (`sortsweep clean` helps) and run the same command again"

_OUT_OF_MEMORY_PHRASES = ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")
_MAX_MESSAGE_LENGTH = 400
_CREDENTIALS = re.compile(
    r"(?<=://)[^/\s]*@"  # The `user:password@` after a URI's scheme.
    r"|([?&;](?:password|passwd|pwd)=)[^&\s]+",  # A password in the query. Group 1 is the parameter's name.
    re.IGNORECASE,
)


class SortsweepError(Exception):
    """A command could not do its work. The command line prints the message without a traceback."""

    exit_status = 1
    """The status with which the `sortsweep` program exits after this error."""


class BadInput(SortsweepError):
    """A file, an option or a name is wrong, so running the same command again will not help."""

    exit_status = 2


def is_full_disk(error: BaseException) -> bool:
    """Return whether the error, or any error that led to it, comes from a full disk or an exceeded quota."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    # This is SQLite's message. The libraries that call SQLite pass it on as text, without an error number.
    if "database or disk is full" in str(error):
        return True
    cause = error.__cause__ or error.__context__
    return cause is not None and is_full_disk(cause)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the error, or one that it was raised from, is a failure to allocate CPU or GPU memory."""
    if isinstance(error, MemoryError):
        return True
    if any(phrase in str(error) for phrase in _OUT_OF_MEMORY_PHRASES):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


def without_password(text: str) -> str:
    """Remove the user name and the password from every URI in the text."""
    return _CREDENTIALS.sub(r"\1", text)


def describe(error: BaseException) -> str:
    """Return a message that names the cause of the error.

    sortsweep's errors are already written for the user. Any other error is shortened to its type and its first line,
    without passwords.
    """
    if is_full_disk(error):
        return FULL_DISK
    if isinstance(error, SortsweepError):
        return str(error)
    message = without_password(str(error)).strip()
    first_line = message.partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:_MAX_MESSAGE_LENGTH]}"
