"""A file as SQLAlchemy's URI."""

from pathlib import Path
from urllib.parse import quote


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"  # SQLAlchemy unquotes it from 2.1 on
