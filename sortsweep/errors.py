"""The errors that reach a user as a message and an exit status."""

import errno
import re

FULL_DISK = "the disk is full. Free some space (`sortsweep clean` helps) and run the same command again"


class SortsweepError(Exception):
    """A job could not be done."""

    exit_status = 1


class BadInput(SortsweepError):
    """A file, an option or a name is wrong; running again will not help."""

    exit_status = 2


def is_full_disk(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    if "database or disk is full" in str(error):  # SQLite's words, which its callers wrap as text
        return True
    cause = error.__cause__ or error.__context__
    return cause is not None and is_full_disk(cause)


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")
    if isinstance(error, MemoryError) or any(word in str(error) for word in words):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


def without_password(text: str) -> str:
    """Every URI in it loses its user and password."""
    return re.sub(r"(?i)(?<=://)[^/\s]*@|([?&;](?:password|passwd|pwd)=)[^&\s]+", r"\1", text)


def describe(error: BaseException) -> str:
    """One line that names the cause."""
    if is_full_disk(error):
        return FULL_DISK
    if isinstance(error, SortsweepError):
        return str(error)
    first_line = without_password(str(error)).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:400]}"
