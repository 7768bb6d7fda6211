"""Data to YAML that reads back to the same bits, also in other programs."""

import io
import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString


class _Representer(RoundTripRepresenter):
    """YAML 1.1, and so PyYAML, takes 1e-12 for text. Both versions read 1.0e-12 as a number."""


_Representer.add_representer(type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null"))
_Representer.add_representer(
    float, lambda r, value: r.represent_scalar("tag:yaml.org,2002:float", re.sub(r"^(-?\d+)e", r"\1.0e", repr(value)))
)
_NOT_TEXT = ("null", "true", "false", "yes", "no", "on", "off", "y", "n")


def to_yaml(data: Mapping[str, Any], comment: str = "") -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width, yaml.Representer = 100, _Representer
    yaml.dump(_styled(data, depth=0), text)
    return "".join(f"# {line}\n" for line in comment.splitlines()) + text.getvalue()


def _styled(value: Any, depth: int) -> Any:
    """Sections as blocks; lists and ranges on one line."""
    if isinstance(value, Mapping):
        mapping = CommentedMap({_styled(key, 0): _styled(child, depth + 1) for key, child in value.items()})
        if depth >= 2:
            mapping.fa.set_flow_style()
        return mapping
    if isinstance(value, list | tuple):
        sequence = CommentedSeq([_styled(child, depth + 1) for child in value])
        sequence.fa.set_flow_style()
        return sequence
    if not isinstance(value, str):
        return value
    if depth == 2 and "\n" in value and value[0].strip() and value.replace("\n", "").isprintable():
        return LiteralScalarString(value)
    plain = value.isidentifier() and value.lower() not in _NOT_TEXT
    return value if plain else DoubleQuotedScalarString(value)
