"""Reading what earlier versions stored. Each function takes plain data in any old form, and gives today's.

No other module knows of an older form. `tests/released/` has a runs folder of each release.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sortsweep.results import Tree

VERSION_0_1_HEADER = "The search space as run, defaults filled in."
"""The comment that begins a space stored by version 0.1."""
STORED_SPACE_HEADER = "The search space as run, with its defaults."
"""The comment that begins any later stored space."""
SEARCHES_WITHIN_CHOICES = "x-searches-within-choices"
"""A top-level key that a stored space has if a choice holds a range."""

LAMBDA_TASK_IS_GONE = (
    "has a method draw(lam, count, generator), which sortsweep no longer calls. Name the dial under task.dials, "
    "and write draw(count, generator, split, NAME). CHANGELOG.md has the steps"
)


def stored_space(text: str, data: Any) -> tuple[bool, bool]:
    """Upgrade a file's tree in place if it is a stored space, and return how literally to read its arguments.

    Version 0.1 took no range from deep within an argument, and version 0.2 none from within a choice. The two results
    say that the file was stored in the first way, and in the second.
    """
    is_of_0_1 = text.startswith(f"# {VERSION_0_1_HEADER}")
    is_later = text.startswith(f"# {STORED_SPACE_HEADER}")
    if not (isinstance(data, dict) and (is_of_0_1 or is_later)):
        return False, False
    if isinstance(data.get("sweep"), dict) and data["sweep"].get("sampler") == "branch":
        data["sweep"]["sampler"] = "auto"
    return is_of_0_1, is_later and SEARCHES_WITHIN_CHOICES not in data


def lacks_fixed_warmup(sweep_folder: Path) -> bool:
    """Return whether a sweep was stored before `sweep.ranges: auto` set a warm-up. It continues without one."""
    stored = sweep_folder / "space.yaml"
    return stored.is_file() and b"  warmup_steps:" not in stored.read_bytes()


def proposal(stored: Mapping[str, Any]) -> Tree:
    """A proposal named its test sets by their λ, or by a flag for the target."""
    fields = dict(stored)
    if "test_lambdas" in fields:
        fields["test_dials"] = [{"lambda": lam} for lam in fields.pop("test_lambdas")]
    if fields.pop("test_on_target", False):
        fields["test_dials"] = [{name: ends["target"] for name, ends in fields["recipe"]["task"]["dials"].items()}]
    return fields


def with_dials(stored: Mapping[str, Any]) -> Tree:
    """A window and its test scores had the field `lambda`, and at first no `dials`."""
    fields = dict(stored)
    if "lambda" in fields and "lambda" in fields.get("dials", ["lambda"]):
        fields["dials"] = {"lambda": fields.pop("lambda")}
    return fields


def picture_arrays(arrays: dict[str, Any]) -> dict[str, Any]:
    """Curves over λ were stored as maps with one row, at first alone and then beside today's arrays."""
    if "mu" not in arrays or len(arrays["mu"]) > 0 or "dial/0/lambda" in arrays:
        return arrays
    scores = {f"score/{name}": arrays[name][0] for name in ("accuracy", "error")}
    return {"dial/0/lambda": arrays["sigma"], **scores}


def confirmation(stored: Tree) -> Tree:
    """A confirmation at first always handed out its trial, and at the very first compared accuracies alone."""
    if "objective" not in stored:
        stored["objective"] = "accuracy"
        for candidate in stored["candidates"]:
            candidate["scores"] = candidate["accuracies"]
            if candidate["interval"]:  # Version 0.1 stored intervals that reach outside the range of an accuracy.
                candidate["interval"] = [min(max(end, 0), 1) for end in candidate["interval"]]
    for candidate in stored["candidates"]:
        candidate.setdefault("label", candidate["name"])
        candidate.setdefault("seeds", stored["seeds"][: len(candidate["scores"])])
        candidate.setdefault("stalled", candidate["diverged"])
    return {"split": "test", "scale": 1, "uses_curriculum": True, "control_trial": None, "saving": None} | stored


def trials_seen(confirmation: Mapping[str, Any], ranking: Sequence[int]) -> list[int]:
    """Return the trials among which a confirmation chose. `ranking` is that of the search alone.

    Version 0.1 did not record them. It would have confirmed any trial that beat a confirmed one.
    """
    if "chosen_among" in confirmation:
        return confirmation["chosen_among"]
    confirmed_places = [place for place, number in enumerate(ranking) if number in confirmation["trials"]]
    return [*confirmation["trials"], *ranking[max(confirmed_places, default=0) :]]


def has_checksum(metadata: Mapping[str, str]) -> bool:
    """Return whether a saved model must have a checksum.

    Version 0.1 wrote only two entries. Any further one counts, so that damage to a name cannot switch the check off.
    """
    return bool(metadata.keys() - {"sortsweep_format", "recipe"})
