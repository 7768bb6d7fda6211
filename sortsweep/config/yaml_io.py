"""Reading YAML or JSON as plain data with the line of every key, and writing data as YAML.

ruamel.yaml only parses the text into nodes. This module builds the values itself, so that it can limit their number,
read numbers as people write them, and run no constructor that a tag names.
"""

import io
import json
import re
import warnings
from collections import Counter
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
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString, ScalarString

from sortsweep.config import dotted_keys
from sortsweep.config.fields import DECIMAL_COMMA, parse_number
from sortsweep.config.key_rules import marked_keys
from sortsweep.config.markers import NamesCode
from sortsweep.config.problems import ConfigError, Problem
from sortsweep.config.schema import Recipe
from sortsweep.config.unused_keys import unused_keys
from sortsweep.results import Tree

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 50_000
"""The most values in a file, counted after its aliases are expanded."""
ANCHOR_PREFIXES = ("x-", "_", ".")
"""Top-level keys that begin with one of these are ignored, so that they can hold anchors."""

_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_SUPPORTED_TAGS = r"tag:yaml.org,2002:(str|int|float|bool|null|map|seq|merge|value|timestamp)"
_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"
_ODD_SPACE = "holds a non-breaking or other odd space. Type a plain one"
_PASTING_MISTAKES = {
    r"[^#]*[\xa0\u2000-\u200a\u202f\u3000]": _ODD_SPACE,
    r"\s*```": "is a Markdown fence. Remove it",
    r"\s*(//|/\*)": "is a comment in another language. Begin it with #",
    r" *\t\s*[^#\s]": "is indented with a tab. Use spaces",
}
"""Patterns for what comes along with pasted text, each with its message. The parser would blame some other line."""


@dataclass
class Document:
    """A parsed file."""

    data: Any = None
    lines: dict[str, int] = field(default_factory=dict)
    """The line of each dotted key."""
    problems: list[Problem] = field(default_factory=list)
    """The mistakes that did not stop the parsing."""
    aliases: dict[int, list[str]] = field(default_factory=dict)
    """The dotted keys at which each mapping stands, by the id of its node. An alias gives a mapping several."""


def read_text(path: Path) -> str:
    """Return a file's text, whether it is UTF-8 or UTF-16. Raise ConfigError if it is unreadable or too large."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(str(path), [Problem("", f"cannot be read: {cause}")]) from None
    if len(content) > MAX_BYTES:
        raise ConfigError(str(path), [Problem("", f"is larger than the limit of {MAX_BYTES // 1024} KiB")])
    # A bad byte is harmless in a comment. In a key or a value, the reader reports its replacement character.
    return content.decode(json.detect_encoding(content), "replace")


def parse_yaml(text: str, source: str) -> Document:
    """Parse a text that messages call `source`.

    Raise ConfigError only if nothing can be read. Other problems come back in the document, with the data.
    """
    text = re.sub(r"\r\n?", "\n", text)
    reader = _NodeReader(text, source)
    try:
        for root in _compose_allowing_tabs(text):
            if root.tag.endswith(":null"):
                continue
            if reader.document.data is not None:
                raise reader.error_at(root, "holds a second document. Remove the `---` before it")
            reader.document.data = reader.read(root, key="", depth=0)
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # ruamel raises all of these.
        raise ConfigError(source, [_syntax_problem(error, text)]) from None
    return reader.document


def _compose_allowing_tabs(text: str) -> list[Any]:
    """Return each document's root node. JSON allows tabs anywhere and YAML after the indentation, but ruamel not."""
    try:
        return _compose(text)
    except YAMLError:
        is_indented_with_tabs = re.search(r"(?m)^ *\t[ \t]*[^#\s]", text)
        is_json = text.lstrip().startswith("{")
        if is_indented_with_tabs and not is_json:
            raise
        return _compose(text.replace("\t", " "))


def _compose(text: str) -> list[Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH + 1
    with warnings.catch_warnings(action="ignore"):
        return list(yaml.compose_all(text))


def _syntax_problem(error: Exception, text: str) -> Problem:
    if isinstance(error, MarkedYAMLError) and error.problem_mark:
        line = error.problem_mark.line + 1
        cause = str(error.problem)
    else:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        cause = str(error).partition("\n")[0]

    if isinstance(error, MaxDepthExceededError):
        return Problem("", _TOO_DEEP, line)
    for line_number, content in enumerate(text.split("\n"), start=1):
        for pattern, advice in _PASTING_MISTAKES.items():
            if re.match(pattern, content):
                return Problem("", advice, line_number)
    fix = "Check the indentation, the brackets, and the space after each colon"
    return Problem("", f"is not valid YAML: {cause}. {fix}", line)


def _line_of(node: Node) -> int:
    return node.start_mark.line + 1


class _NodeReader:
    """Turns ruamel's nodes into plain data, and fills in a Document's lines, problems and aliases on the way."""

    def __init__(self, text: str, source: str) -> None:
        self.text = text
        self.source = source
        self.document = Document()
        self.value_count = 0

    def read(self, node: Node, key: str, depth: int) -> Any:
        """Return the value of the node that stands at the dotted `key`, with its aliases expanded."""
        self._check_limits(node, depth)
        if isinstance(node, ScalarNode):
            if "\N{REPLACEMENT CHARACTER}" in key + node.value and not key.startswith(ANCHOR_PREFIXES):
                self._note_problem(key, node, "holds a character that cannot be read. Save the file as UTF-8")
            return self._read_scalar(node)

        if isinstance(node, SequenceNode):
            self._check_commas(node.value, key)
            entries = {str(index): (item, item) for index, item in enumerate(node.value)}
        else:
            entries = self._mapping_entries(node, key, depth)
            self.document.aliases.setdefault(id(node), []).append(key)

        values = {}
        for name, (name_node, value_node) in entries.items():
            child_key = dotted_keys.child(key, name)
            self.document.lines[child_key] = _line_of(name_node)
            values[name] = self.read(value_node, child_key, depth + 1)
        return values if isinstance(node, MappingNode) else list(values.values())

    def error_at(self, node: Node, cause: str) -> ConfigError:
        """Return the error for a mistake that stops the parsing."""
        return ConfigError(self.source, [Problem("", cause, _line_of(node))])

    def _note_problem(self, key: str, node: Node, cause: str) -> None:
        self.document.problems.append(Problem(key.lstrip("."), cause, _line_of(node)))

    def _check_limits(self, node: Node, depth: int) -> None:
        self.value_count += 1
        if depth > MAX_DEPTH:
            raise self.error_at(node, _TOO_DEEP)
        if self.value_count > MAX_VALUES:
            raise self.error_at(node, f"expands to more than the limit of {MAX_VALUES:,} values")
        if not re.fullmatch(_SUPPORTED_TAGS, str(node.tag)):
            raise self.error_at(node, f"the tag {node.tag} is not supported. Write a plain value")

    def _read_scalar(self, node: ScalarNode) -> Any:
        # JSON escapes some characters as two surrogates. The round trip through UTF-16 joins them.
        text = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        is_quoted_or_block = bool(node.style)
        if is_quoted_or_block or self.text.startswith("!!str", node.start_mark.index):
            return text
        if re.fullmatch(r"(?i)[-+]?\.(nan|inf)", text):
            return float(text.replace(".", ""))
        number = parse_number(text)
        if number is not None:
            return number
        return _CONSTANTS.get(text.lower(), text)

    def _mapping_entries(self, node: Node, key: str, depth: int) -> dict[str, tuple[Node, Node]]:
        """Return the name's node and the value's node of each entry, including those that `<<` merges in."""
        if not isinstance(node, MappingNode):
            raise self.error_at(node, "`<<` merges mappings only")
        written: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for name_node, value_node in node.value:
            self._check_limits(name_node, depth)
            if not isinstance(name_node, ScalarNode):
                raise self.error_at(name_node, "a key must be a word, not a list or a mapping")
            # YAML does not take an odd space for indentation, so the key would land in the wrong section.
            if name_node.value[:1].isspace() and not (node.flow_style or name_node.style):
                raise self.error_at(name_node, _ODD_SPACE)

            name = name_node.value.strip()
            if name == "<<":
                bases = value_node.value if isinstance(value_node, SequenceNode) else [value_node]
                for base in bases:
                    merged = self._mapping_entries(base, key, depth + 1) | merged  # An earlier base wins.
            elif name in written:
                first_line = _line_of(written[name][0])
                self._note_problem(f"{key}.{name}", name_node, f"is given twice, first on line {first_line}. Keep one")
            else:
                written[name] = (name_node, value_node)
        self._check_commas([item for entry in node.value for item in entry], key)
        return merged | written

    def _check_commas(self, items: list[Node], key: str) -> None:
        """Note the first decimal comma among the items of a list or a mapping.

        `[1,2,3]` is a list of three. But in `[0,3, 0,1]` and `{min: 0,1, max: 1}`, the spaces elsewhere show that a
        comma with no space after it is a decimal comma.
        """
        has_spaces = any(right.start_mark.index - left.end_mark.index > 1 for left, right in pairwise(items))
        for left, right in pairwise(items):
            written = self.text[left.start_mark.index : right.end_mark.index][:100]
            # No lambda and no rate can be 0, so there `[0,3]` is a decimal comma whatever the spacing.
            is_impossible_zero = left.value == "0" and key.endswith(("lambdas", "lrs"))
            if DECIMAL_COMMA.fullmatch(written) and (has_spaces or is_impossible_zero):
                fix = f"Write {left.value}.{right.value}, or `{left.value}, {right.value}` for two numbers"
                self._note_problem(key, left, f"`{written}` looks like a decimal comma. {fix}")
                return


# Writing YAML that reads back to the same bits, also in other programs.

_NOT_READ_AS_TEXT = ("null", "true", "false", "yes", "no", "on", "off", "y", "n")


class _Representer(RoundTripRepresenter):
    """A subclass, so that its way of writing None and floats does not affect other users of ruamel."""


def _represent_none(representer: _Representer, value: None) -> ScalarNode:
    return representer.represent_scalar("tag:yaml.org,2002:null", "null")


def _represent_float(representer: _Representer, value: float) -> ScalarNode:
    # YAML 1.1, and so PyYAML, takes 1e-12 for text. Both versions of YAML read 1.0e-12 as a number.
    text = re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
    return representer.represent_scalar("tag:yaml.org,2002:float", text)


_Representer.add_representer(type(None), _represent_none)
_Representer.add_representer(float, _represent_float)


def to_yaml(data: Mapping[str, Any], comment: str = "") -> str:
    """Return `data` as YAML, with `comment` above it."""
    yaml = YAML()
    yaml.width = 100
    yaml.Representer = _Representer
    body = io.StringIO()
    yaml.dump(_styled(data, depth=0), body)
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    return header + body.getvalue()


def recipe_to_yaml(recipe: Recipe, comment: str | None = None) -> str:
    """Return a recipe as YAML for people to read. Loading the text gives the same training.

    The keys that do not apply to this recipe's model and data are left out, and any other that has no effect says so in
    a comment. A file that several keys hold is written once, under an anchor.
    """
    data = recipe.to_dict()
    for key in recipe.preset.irrelevant_keys():
        section, name = key.split(".")
        data[section].pop(name, None)
    _share_repeated_files(data, recipe)
    styled = _styled(data, depth=0)
    for key, reason in unused_keys(recipe).items():
        section, name = key.split(".")
        if name in styled[section]:
            styled[section].yaml_add_eol_comment(f"This has no effect, since {reason}.", name, column=0)
    return to_yaml(styled, comment or "")


def _share_repeated_files(data: Tree, recipe: Recipe) -> None:
    """Make equal file texts, and equal references to files, one object with an anchor. YAML writes that once."""
    places = []
    for key, marker in marked_keys(NamesCode, recipe).items():
        section = data[key.partition(".")[0]]
        if section.get(marker.source):
            places.append((section, marker.source))
        files = section.get(marker.files)
        if isinstance(files, dict):
            places += [(files, name) for name in files if files[name]]

    counts = Counter(json.dumps(holder[name]) for holder, name in places)
    anchored: dict[str, Any] = {}
    for holder, name in places:
        content = json.dumps(holder[name])
        if counts[content] == 1:
            continue
        if content not in anchored:
            styled = _styled(holder[name], depth=2)
            anchored[content] = DoubleQuotedScalarString(styled) if type(styled) is str else styled
            anchor = "source" if len(anchored) == 1 else f"source{len(anchored)}"
            anchored[content].yaml_set_anchor(anchor, always_dump=True)
        holder[name] = anchored[content]


def _styled(value: Any, depth: int) -> Any:
    """Wrap data in ruamel's types, so that sections are written as blocks, and lists and ranges on one line."""
    if isinstance(value, ScalarString | CommentedMap):
        return value  # It has its style already, and a copy would lose its anchor.
    if isinstance(value, Mapping):
        mapping = CommentedMap({_styled(name, 0): _styled(child, depth + 1) for name, child in value.items()})
        if depth >= 2:
            mapping.fa.set_flow_style()
        return mapping
    if isinstance(value, list | tuple):
        sequence = CommentedSeq([_styled(child, depth + 1) for child in value])
        sequence.fa.set_flow_style()
        return sequence
    if isinstance(value, str):
        return _styled_text(value, depth)
    return value


def _styled_text(text: str, depth: int) -> str:
    # Source code is readable as a block. A block cannot keep leading whitespace or unprintable characters safely.
    if depth == 2 and "\n" in text and text[0].strip() and text.replace("\n", "").isprintable():
        return LiteralScalarString(text)
    if text.isidentifier() and text.lower() not in _NOT_READ_AS_TEXT:
        return text
    return DoubleQuotedScalarString(text)
