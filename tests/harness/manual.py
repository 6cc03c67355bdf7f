"""Reads the manual's examples."""

import re

FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//) ([\w./-]+\.\w+)\n")


def blocks_of(page):
    """Each fenced block, as its language and its text."""
    for indent, language, text in FENCE.findall(page.read_text()):
        yield language, re.sub(f"(?m)^{indent}", "", text)


def save_files(page, folder):
    """Saves each block whose first line is a comment with a relative file name."""
    for _, text in blocks_of(page):
        if (named := FILE_NAME.match(text)) and not named[1].startswith("/"):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(text)
