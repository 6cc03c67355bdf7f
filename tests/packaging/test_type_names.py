"""The linker would silently give two types of one name the same inline members."""

import re
from collections import defaultdict

from support import ROOT


def test_no_two_types_have_one_name():
    files = defaultdict(list)
    for folder in ("client", "drivers", "policy", "proxy", "tools"):
        for path in (*ROOT.glob(f"{folder}/**/*.h"), *ROOT.glob(f"{folder}/**/*.cc")):
            scope = []
            for line in path.read_text().splitlines():
                if opened := re.match(r"namespace ?([\w:]*) ?\{$", line):
                    scope.append(opened[1])
                elif line.startswith("}  // namespace"):
                    scope.pop()
                elif all(scope) and (name := re.match(r"(?:struct|class) (\w+) [{:f]", line)):
                    files["::".join([*scope, name[1]])].append(path.name)
    assert "devgate::Gate" in files
    assert {name: places for name, places in files.items() if len(places) > 1} == {}
