"""YAML or JSON text to plain data, within limits, and with the line of every key."""

import io
import json
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from sortsweep.config.fields import parse_number
from sortsweep.config.problems import ConfigError, Problem

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 50_000
"""After aliases are expanded."""
ANCHOR_PREFIXES = ("x-", "_", ".")
"""Top-level keys that begin so are ignored."""

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_TAGS = r"tag:yaml.org,2002:(str|int|float|bool|null|map|seq|merge|value|timestamp)"
_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"
_PASTED = {
    r"[^#]*[\xa0\u2000-\u200a\u202f\u3000]": "holds a non-breaking or other odd space. Type a plain one",
    r"\s*```": "is a Markdown fence. Remove it",
    r"\s*(//|/\*)": "is a comment in another language. Begin it with #",
    r" *\t\s*[^#\s]": "is indented with a tab. Use spaces",
}
"""What comes along with pasted text, and breaks the syntax lines away from where it stands."""


@dataclass
class Document:
    data: Any = None
    lines: dict[str, int] = field(default_factory=dict)
    """By dotted key."""
    problems: list[Problem] = field(default_factory=list)
    aliases: dict[int, list[str]] = field(default_factory=dict)
    """The keys that hold each anchored mapping."""


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(str(path), [Problem("", f"cannot be read: {getattr(error, 'strerror', error)}")]) from None
    if len(raw) > MAX_BYTES:
        raise ConfigError(str(path), [Problem("", f"is larger than the limit of {MAX_BYTES // 1024} KiB")])
    return raw.decode(json.detect_encoding(raw), "replace")


def parse_yaml(text: str, source: str) -> Document:
    """Raise only if nothing can be read; other problems come back with the data."""
    text = re.sub(r"\r\n?", "\n", text)
    reader = _Reader(text, source)
    try:
        try:
            roots = _compose(text)
        except YAMLError:  # ruamel takes no tab for a space, though JSON does anywhere and YAML after the indentation
            if re.search(r"(?m)^ *\t[ \t]*[^#\s]", text) and not text.lstrip().startswith("{"):
                raise
            roots = _compose(text.replace("\t", " "))
        for root in (root for root in roots if not root.tag.endswith(":null")):
            if reader.document.data is not None:
                raise reader.refusal("holds a second document. Remove the `---` before it", root)
            reader.document.data = reader.expand(root, "", 0)
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # ruamel raises all of these
        raise ConfigError(source, [_syntax_problem(error, text)]) from None
    return reader.document


def _compose(text: str) -> list[Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH + 1
    with warnings.catch_warnings(action="ignore"):
        return list(yaml.compose_all(text))


def _syntax_problem(error: Exception, text: str) -> Problem:
    line, cause = text.count("\n", 0, getattr(error, "position", 0)) + 1, str(error).partition("\n")[0]
    if isinstance(error, MarkedYAMLError) and error.problem_mark:
        line, cause = error.problem_mark.line + 1, str(error.problem)
    if isinstance(error, MaxDepthExceededError):
        return Problem("", _TOO_DEEP, line)
    for number, content in enumerate(text.split("\n"), 1):
        if advice := next((advice for pattern, advice in _PASTED.items() if re.match(pattern, content)), None):
            return Problem("", advice, number)
    fix = "Check the indentation, the brackets, and the space after each colon"
    return Problem("", f"is not valid YAML: {cause}. {fix}", line)


class _Reader:
    def __init__(self, text: str, source: str) -> None:
        self.text, self.source, self.document, self.values = text, source, Document(), 0

    def refusal(self, cause: str, node: Node) -> ConfigError:
        return ConfigError(self.source, [Problem("", cause, node.start_mark.line + 1)])

    def note(self, path: str, cause: str, node: Node) -> None:
        self.document.problems.append(Problem(path.lstrip("."), cause, node.start_mark.line + 1))

    def count(self, node: Node, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH:
            raise self.refusal(_TOO_DEEP, node)
        if self.values > MAX_VALUES:
            raise self.refusal(f"expands to more than the limit of {MAX_VALUES:,} values", node)
        if not re.fullmatch(_TAGS, str(node.tag)):
            raise self.refusal(f"the tag {node.tag} is not supported. Write a plain value", node)

    def expand(self, node: Node, path: str, depth: int) -> Any:
        self.count(node, depth)
        if isinstance(node, ScalarNode):
            if "\ufffd" in path + node.value and not path.startswith(ANCHOR_PREFIXES):
                self.note(path, "holds a character that cannot be read. Save the file as UTF-8", node)
            return self.scalar(node)
        if isinstance(node, SequenceNode):
            self.check_commas(node.value, path)
            children = {str(index): (item, item) for index, item in enumerate(node.value)}
        else:
            children = self.entries(node, path, depth)
            self.document.aliases.setdefault(id(node), []).append(path)
        result = {}
        for name, (key, value) in children.items():
            dotted = f"{path}.{name}" if path else name
            self.document.lines[dotted] = key.start_mark.line + 1
            result[name] = self.expand(value, dotted, depth + 1)
        return result if isinstance(node, MappingNode) else list(result.values())

    def scalar(self, node: ScalarNode) -> Any:
        text = node.value.encode("utf-16", "surrogatepass").decode("utf-16")  # JSON escapes come in pairs
        if node.style or self.text.startswith("!!str", node.start_mark.index):
            return text
        if re.fullmatch(r"(?i)[-+]?\.(nan|inf)", text):
            return float(text.replace(".", ""))
        return _WORDS.get(text.lower(), text) if (number := parse_number(text)) is None else number

    def entries(self, node: Node, path: str, depth: int) -> dict[str, tuple[Node, Node]]:
        if not isinstance(node, MappingNode):
            raise self.refusal("`<<` merges mappings only", node)
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            self.count(key, depth)
            if not isinstance(key, ScalarNode):
                raise self.refusal("a key must be a word, not a list or a mapping", key)
            if key.value[:1].isspace() and not (node.flow_style or key.style):  # it would land in the wrong section
                raise self.refusal(next(iter(_PASTED.values())), key)
            if (name := key.value.strip()) == "<<":
                for base in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self.entries(base, path, depth + 1) | merged
            elif name in own:
                self.note(
                    f"{path}.{name}", f"is given twice, first on line {own[name][0].start_mark.line + 1}. Keep one", key
                )
            else:
                own[name] = (key, value)
        self.check_commas([item for pair in node.value for item in pair], path)
        return merged | own

    def check_commas(self, items: list[Node], path: str) -> None:
        """`[1,2,3]` is a list, but in `[0,3, 0,1]` and `{min: 0,1, max: 1}` the spacing shows decimal commas."""
        spaced = any(b.start_mark.index - a.end_mark.index > 1 for a, b in pairwise(items))
        for a, b in pairwise(items):
            written = self.text[a.start_mark.index : b.end_mark.index][:100]
            no_zeros = a.value == "0" and path.endswith(("lambdas", "lrs"))
            if re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", written) and (spaced or no_zeros):
                fix = f"Write {a.value}.{b.value}, or `{a.value}, {b.value}` for two numbers"
                return self.note(path, f"`{written}` looks like a decimal comma. {fix}", a)


# Data to YAML that reads back to the same bits, also in other programs.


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
