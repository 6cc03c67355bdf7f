"""The troubleshooting page quotes messages, and must not outlive them."""

import functools
import re

import pytest
from support import ROOT

PAGE = (ROOT / "docs/troubleshooting.md").read_text()
# Each entry's heading, and the first column of its table of causes.
QUOTED = re.findall(r"^(?:### |\| )`(.*?)`(?:$| \|)", PAGE, re.MULTILINE)
PLACEHOLDER = r"\b(?:NAME|PATH|ID|N)\b"


@functools.cache
def texts():
    """The string literals of each source file, with those that span lines joined."""
    files = [
        path
        for component in ("client", "drivers", "policy", "proxy", "tools")
        for suffix in ("cc", "h")
        for path in (ROOT / component).rglob(f"*.{suffix}")
    ]
    joined = (re.sub(r'"\n\s*"', "", path.read_text()) for path in files)
    return ["\n".join(re.findall(r'"((?:[^"\\\n]|\\.)*)"', source)) for source in joined]


def is_in_one_file(message):
    parts = re.split(PLACEHOLDER, message)
    return any(all(part in text for part in parts) for text in texts())


@pytest.mark.parametrize("message", QUOTED)
def test_the_message_is_in_the_source(message):
    assert is_in_one_file(message)


def test_each_entry_is_headed_by_a_message():
    headings = re.findall(r"^### `?(.*?)`?$", PAGE, re.MULTILINE)
    assert headings and set(headings) <= set(QUOTED)


def test_a_reworded_message_is_noticed():
    assert not is_in_one_file("devgated does not reply at PATH")
