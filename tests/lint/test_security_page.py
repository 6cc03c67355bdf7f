"""The threat model names tests, and must not outlive them."""

import re

from support import ROOT


def test_each_invariant_names_tests_that_exist():
    page = (ROOT / "docs/security.md").read_text()
    rows = re.findall(r"^\| \d \|.*\|(.*)\|$", page, re.MULTILINE)
    files = [path for suffix in ("py", "cc") for path in ROOT.glob(f"tests/**/*.{suffix}")]
    sources = "".join(path.read_text() for path in files)
    assert len(rows) == 9
    for row in rows:
        names = re.findall(r"`(.*?)`", row)
        assert names
        assert [n for n in names if f'"{n}"' not in sources and f"def {n}(" not in sources] == []
