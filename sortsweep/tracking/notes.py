"""Telling the user's part of a run's description from sortsweep's. This module does not import MLflow.

MLflow has one description for each run, which both sortsweep and the user write. sortsweep stores a fingerprint of each
line that it wrote. Any other line is the user's, wherever it was typed, and so is a line that the user has edited.
"""

import re
from collections import Counter

from sortsweep.utils.files import digest

_MAX_DESCRIPTION_LENGTH = 8000
"""MLflow's limit for the value of a tag."""
_FINGERPRINT_LENGTH = 8
_SEPARATOR = "\n\n"


def split_description(description: str, fingerprints: str) -> tuple[str, str]:
    """Return sortsweep's part of a description and the user's. `fingerprints` is what `join_description` gave."""
    unseen = Counter(fingerprints.split())
    own_lines = []
    users_lines = []
    for line in description.split("\n"):
        fingerprint = _fingerprint(line)
        if not line.strip():
            own_lines.append(line)
            users_lines.append(line)
        elif unseen[fingerprint]:
            unseen[fingerprint] -= 1
            own_lines.append(line)
        else:
            users_lines.append(line)
    return _without_blank_ends(own_lines), _without_blank_ends(users_lines)


def join_description(own_text: str, users_note: str) -> tuple[str, str]:
    """Return the description and the fingerprints of sortsweep's lines. If room is short, those lines give way."""
    room = _MAX_DESCRIPTION_LENGTH - len(users_note) - len(_SEPARATOR)
    lines = own_text.split("\n")
    while lines and len("\n".join(lines)) > room:
        lines.pop()
    description = _SEPARATOR.join(part for part in ("\n".join(lines), users_note) if part)
    return description, " ".join(_fingerprint(line) for line in lines if line.strip())


def _fingerprint(line: str) -> str:
    """An editor may change the spaces at the end of a line, so they do not count."""
    return digest(line.rstrip())[:_FINGERPRINT_LENGTH]


def _without_blank_ends(lines: list[str]) -> str:
    return re.sub(r"\A\s*\n", "", "\n".join(lines)).rstrip()
