"""A schedule in a few words, for a cell of a table."""

from collections.abc import Sequence

from sortsweep.config.dials import DialValues, dial_label, format_dial_value
from sortsweep.utils.formatting import format_count

_MAX_DIALS = 2
_MAX_VALUES = 6
"""The dials that are shown have this many values between them."""


def short_schedule(windows: Sequence[DialValues], steps: int) -> str:
    """Return a text such as `digits 1→3→6 in 4,000 steps`. `windows` has each window's dials.

    A long schedule keeps its first value and its last ones, and says how many windows it has.
    """
    names = list(windows[0])
    shown_names = names[:_MAX_DIALS]
    is_constant = all(window == windows[0] for window in windows)
    windows = windows[:1] if is_constant else windows
    room = _MAX_VALUES // len(shown_names)
    is_cut = len(windows) > room
    parts = []
    for name in shown_names:
        values = [_short_value(window[name]) for window in windows]
        if is_cut:
            values = [values[0], "…", *values[2 - room :]]
        parts.append(f"{dial_label(name)} {'→'.join(values)}")
    if len(names) > _MAX_DIALS:
        parts.append("…")
    length = "1 step" if steps == 1 else f"{steps:,} steps"
    if is_cut:
        length = f"{format_count(len(windows), 'window')}, {length}"
    return f"{'no curriculum: ' if is_constant else ''}{', '.join(parts)} in {length}"


def _short_value(value: float) -> str:
    return format_dial_value(value if isinstance(value, int) else float(f"{value:.2g}"))
