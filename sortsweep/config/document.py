"""YAML or JSON text to plain data, with the line of every key.

Built on ruamel.yaml's parser events rather than its loader, so that nesting and aliases are bounded
before they are expanded and every duplicate key is reported, not only the first.
"""

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from sortsweep.config.problems import ConfigError, Problem

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 50_000
"""After aliases are expanded."""

_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?", re.ASCII)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NOT_FINITE = {".nan": "nan", ".inf": "inf", "+.inf": "inf", "-.inf": "-inf"}
_CORE_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_ODD_SPACES = r"[\xa0\u2000-\u200a\u202f\u3000]"
_ODD_SPACE = "holds a non-breaking or other odd space. Type a plain one"
_PASTED = {
    rf"[^#]*{_ODD_SPACES}": _ODD_SPACE,
    r"\s*```": "is a Markdown fence. Remove it",
    r"\s*(//|/\*)": "is a comment in another language. Begin it with #",
}
"""What comes along with pasted text, and breaks the syntax lines away from where it stands."""


@dataclass
class Document:
    data: Any = None
    lines: dict[str, int] = field(default_factory=dict)
    """By dotted key."""
    problems: list[Problem] = field(default_factory=list)


@dataclass
class _Node:
    value: Any
    event: Any

    @property
    def line(self) -> int:
        return int(self.event.start_mark.line) + 1


def parse_number(text: str) -> int | float | None:
    """`1e-4`, `1E-4`, `500_000` and the like; None for anything else."""
    text = text.strip().replace("\u2212", "-")
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        return None
    text = text.replace("_", "")
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def read_text(path: Path) -> str:
    """The file's text, from UTF-8, UTF-16 or Windows' Western encoding."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(str(path), [Problem("", f"cannot be read: {cause}")]) from None
    if len(raw) > MAX_BYTES:
        raise ConfigError(str(path), [Problem("", f"is larger than the limit of {MAX_BYTES // 1024} KiB")])
    encodings = ["utf-8-sig", "cp1252"]
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in raw[:2]:
        encodings = ["utf-16-be" if raw[0] == 0 else "utf-16-le"]
    for encoding in encodings:
        try:
            return raw.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise ConfigError(str(path), [Problem("", "is not text. Save it as UTF-8")])


def parse(text: str, source: str) -> Document:
    """Raise only if nothing can be read; other problems come back with the data."""
    text = re.sub(r"\r\n?", "\n", text)
    document = Document()
    try:
        try:
            document = _Reader(text, source).read()
        except YAMLError:
            if "\t" not in text:
                raise
            document.problems = _tab_problems(text)
            retried = _Reader(text.expandtabs(2), source).read()
            document = Document(retried.data, retried.lines, document.problems + retried.problems)
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # ruamel raises all of these
        raise ConfigError(source, [*document.problems, _syntax_problem(error, text)]) from None
    return document


def _tab_problems(text: str) -> list[Problem]:
    try:
        json.loads(text)
        return []
    except (ValueError, RecursionError):
        found = ((number, re.match(r" *\t\s*([^#\s][^:]{0,40})", line)) for number, line in _numbered(text))
        return [Problem(tab[1], "is indented with a tab. Use spaces", number) for number, tab in found if tab]


def _numbered(text: str) -> Iterator[tuple[int, str]]:
    return enumerate(text.split("\n"), 1)


def _syntax_problem(error: Exception, text: str) -> Problem:
    line, cause = text.count("\n", 0, getattr(error, "position", 0)) + 1, str(error).partition("\n")[0]
    if isinstance(error, MarkedYAMLError) and error.problem_mark:
        line, cause = error.problem_mark.line + 1, str(error.problem)
        if error.context_mark and error.context_mark.line + 1 != line:
            cause += f" ({error.context} from line {error.context_mark.line + 1})"
    for (number, content), (pattern, advice) in itertools.product(_numbered(text), _PASTED.items()):
        if re.match(pattern, content):
            return Problem("", advice, number)
    fix = "Check the indentation, the brackets, and the space after each colon"
    return Problem("", f"is not valid YAML: {cause}. {fix}", line)


class _Reader:
    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        self.events = YAML(typ="safe", pure=True).parse(text)
        self.anchors: dict[str, _Node] = {}
        self.document = Document()
        self.values = 0

    def read(self) -> Document:
        for event in self.events:
            if isinstance(event, events.NodeEvent):
                root = self.compose(event, 0)
                if root.value is not None and self.document.data is not None:
                    raise self.refusal("holds a second document. Remove the `---` before it", root)
                if root.value is not None:
                    self.document.data = self.expand(root, "", 0)
        return self.document

    def refusal(self, cause: str, node: _Node) -> ConfigError:
        return ConfigError(self.source, [Problem("", cause, node.line)])

    def compose(self, event: Any, depth: int) -> _Node:
        node = _Node(None, event)
        self.check_depth(node, depth)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.refusal(f"*{event.anchor} has no finished &{event.anchor} before it", node)
            return self.anchors[event.anchor]
        if event.tag is not None and str(event.tag) not in _CORE_TAGS:
            raise self.refusal(f"the tag {event.tag} is not supported. Write a plain value", node)
        if isinstance(event, events.ScalarEvent):
            self.check_indentation(node)
            node.value = _scalar(event)
        else:
            node.value = []
            while not isinstance(child := next(self.events), events.CollectionEndEvent):
                node.value.append(self.compose(child, depth + 1))
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def check_indentation(self, node: _Node) -> None:
        """An odd space is valid YAML, but as part of the word after it, which then lands in the wrong section."""
        start = node.event.start_mark.index
        if re.match(_ODD_SPACES, self.text[start : start + 1]):
            before = self.text[self.text.rfind("\n", 0, start) + 1 : start]
            if not before.strip():
                raise self.refusal(_ODD_SPACE, node)

    def check_depth(self, node: _Node, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.refusal(f"is nested deeper than the limit of {MAX_DEPTH} levels", node)

    def count(self, node: _Node, depth: int) -> None:
        self.check_depth(node, depth)
        self.values += 1
        if self.values > MAX_VALUES:
            raise self.refusal(f"expands to more than the limit of {MAX_VALUES:,} values", node)

    def expand(self, node: _Node, path: str, depth: int) -> Any:
        self.count(node, depth)
        if isinstance(node.event, events.ScalarEvent):
            return node.value
        if isinstance(node.event, events.SequenceStartEvent):
            self.check_commas(node, path)
            children = {str(index): (item, item) for index, item in enumerate(node.value)}
        else:
            children = self.entries(node, path, depth)
        result = {}
        for name, (key, value) in children.items():
            dotted = f"{path}.{name}" if path else name
            self.document.lines[dotted] = key.line
            result[name] = self.expand(value, dotted, depth + 1)
        return result if isinstance(node.event, events.MappingStartEvent) else list(result.values())

    def entries(self, node: _Node, path: str, depth: int) -> dict[str, tuple[_Node, _Node]]:
        if not isinstance(node.event, events.MappingStartEvent):
            raise self.refusal("`<<` merges mappings only", node)
        own: dict[str, tuple[_Node, _Node]] = {}
        merged: dict[str, tuple[_Node, _Node]] = {}
        previous = None
        for key, value in zip(node.value[::2], node.value[1::2], strict=True):
            self.count(key, depth)
            if not isinstance(key.event, events.ScalarEvent):
                raise self.refusal("a key must be a word, not a list or a mapping", key)
            name = key.event.value.strip()
            if name == "<<":
                for base in value.value if isinstance(value.event, events.SequenceStartEvent) else [value]:
                    merged = self.entries(base, path, depth + 1) | merged
            elif previous and value.value is None and self.split_number(previous, key):
                self.report_comma(previous, key, path)
            elif name in own:
                cause = f"is given twice, first on line {own[name][0].line}. Keep one"
                self.document.problems.append(Problem(f"{path}.{name}".lstrip("."), cause, key.line))
            else:
                own[name] = (key, value)
            previous = value
        return merged | own

    def split_number(self, left: _Node, right: _Node) -> bool:
        """Whether two neighbours are written like `0,3`."""
        written = self.text[left.event.start_mark.index : right.event.end_mark.index][:100]
        return re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", written) is not None

    def check_commas(self, node: _Node, path: str) -> None:
        """`[1,2,3]` is a list, but in `[0,3, 0,1]` the spacing shows decimal commas."""
        pairs = list(zip(node.value, node.value[1:], strict=False))
        split = [pair for pair in pairs if self.split_number(*pair)]
        spaced = any(b.event.start_mark.index - a.event.end_mark.index > 1 for a, b in pairs)
        if split and (spaced or (split[0][0].value == 0 and path.endswith(("lambdas", "lrs")))):
            self.report_comma(*split[0], path)

    def report_comma(self, left: _Node, right: _Node, path: str) -> None:
        a, b = left.event.value, right.event.value
        cause = f"`{a},{b}` looks like a decimal comma. Write {a}.{b}, or `{a}, {b}` for two numbers"
        self.document.problems.append(Problem(path, cause, left.line))


def _scalar(event: Any) -> Any:
    text = event.value.encode("utf-16", "surrogatepass").decode("utf-16")  # JSON escapes come in pairs
    if event.style or str(event.tag).endswith(":str"):
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if text.lower() in _NOT_FINITE:
        return float(_NOT_FINITE[text.lower()])
    number = parse_number(text)
    return text if number is None else number
