"""The order in which trials are shown. Imports nothing heavy."""

from typing import Any


def in_ranking_order(status: dict[str, Any]) -> list[dict[str, Any]]:
    """A `status`'s trials: the complete ones, best first, then the others by number."""
    place = {number: index for index, number in enumerate(status["ranking"])}
    return sorted(status["trials"], key=lambda trial: (place.get(trial["number"], len(place)), trial["number"]))
