#!/usr/bin/python3
"""Runs clang-tidy on the project's .cc files, and so on the headers that they include.

Like the build, it takes each library's files as one translation unit. It joins their text rather
than including them, because the analyzer and some checks look at the main file alone.

A pass is remembered outside the checkout under a hash of all that could change the verdict, and of
nothing that depends on where the checkout is.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

# From version 22 on it skips system headers, which makes a run several times shorter.
TIDY = ("clang-tidy-22", "--quiet", "--warnings-as-errors=*")
PREPROCESSOR = "clang++-22"
ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "devgate" / "clang-tidy"
# The analyzer is slow, so it gets privileged code, what reads untrusted input, and the guards.
ANALYZED = re.compile(
    r"proxy/|policy/(?!review)|drivers/(?!.*(model|review|selftest))"
    r"|tools/(common/|devgated/|kubelet/|runtime/|devgate/\w+\.cc)"
)
# Undefining a macro makes readability-duplicate-include start afresh.
SEPARATOR = "#define NEXT_FILE\n#undef NEXT_FILE\n"


@dataclass(frozen=True)
class Unit:
    build: Path
    sources: tuple[Path, ...]
    flags: tuple[str, ...]  # Their paths are relative to the build directory.

    @property
    def source(self) -> str:
        return f"clang-tidy/{hash_of(*map(str, self.sources), *self.flags)[:16]}.cc"

    def write(self) -> None:
        (self.build / self.source).parent.mkdir(exist_ok=True)
        (self.build / self.source).write_text(SEPARATOR.join(map(Path.read_text, self.sources)))

    def locate(self, line: int) -> str:
        """Returns the file and line that a line of the joined text came from."""
        for path in self.sources[:-1]:
            length = (path.read_text() + SEPARATOR).count("\n")
            if line <= length:
                return f"{path}:{line}"
            line -= length
        return f"{self.sources[-1]}:{line}"

    def options(self) -> list[str]:
        configs = (directory / ".clang-tidy" for directory in self.sources[0].parents)
        analyzed = any(ANALYZED.match(os.path.relpath(path, ROOT)) for path in self.sources)
        config = f"--config-file={next(filter(Path.exists, configs))}"
        return [config] if analyzed else [config, "--checks=-clang-analyzer-*"]

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command, cwd=self.build, capture_output=True, text=True, errors="replace", check=False
        )


def clang_flags(command: str) -> tuple[str, ...]:
    """Drops the compiler, its input and outputs, and GCC's warnings, which the build checks."""
    words = iter(shlex.split(command))
    if Path(next(words)).name == "ccache":
        next(words)
    flags = []
    for word in words:
        if word in ("-c", "-o", "-MF", "-MQ"):
            next(words)
        elif not word.startswith(("-W", "-MD", "-fdiagnostics-color")):
            flags.append(word)
    return (*flags, "-w")


def read_units(build: Path) -> list[Unit]:
    """Returns one unit for each set of sources, though some programs are built in several ways."""
    ours = set(project_files("*.cc"))
    units: dict[tuple[Path, ...], Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = (build / entry["file"]).resolve()
        names = re.findall("<(.*)>", file.read_text()) if "-unity" in file.name else [file]
        if sources := tuple(path for name in names if (path := Path(name).resolve()) in ours):
            units.setdefault(sources, Unit(build, sources, clang_flags(entry["command"])))
    return list(units.values())


@functools.cache
def project_files(pattern: str) -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", pattern]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted(ROOT / name for name in names if (ROOT / name).is_file())


@functools.cache
def digest_as_of(path: Path, _modified: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def digest(path: Path) -> str:
    return digest_as_of(path, path.stat().st_mtime_ns)


def hash_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).replace(f"{ROOT}/", "").encode()).hexdigest()


def tool_identity() -> list[str]:
    program = shutil.which(TIDY[0]) or sys.exit(f"{TIDY[0]} is not installed")
    version = subprocess.check_output([program, "--version"], text=True).splitlines()[0]
    return [*TIDY, version, digest(Path(program))]


def included_by(unit: Unit) -> list[str]:
    """Returns nothing if the unit does not preprocess; clang-tidy will say why."""
    # clang-tidy defines this macro, and a header may test it.
    rule = unit.run(PREPROCESSOR, *unit.flags, "-D__clang_analyzer__", "-M", unit.source)
    return shlex.split(rule.stdout.replace("\\\n", " "))[1:] if rule.returncode == 0 else []


def pass_for(unit: Unit, tool: list[str], names: list[str]) -> Path | None:
    inputs = [unit.build / name for name in names] + project_files("*.clang-tidy")
    try:
        digests = [f"{path} {digest(path)}" for path in inputs]
    except FileNotFoundError:
        return None
    return PASSES / hash_of(*tool, *unit.options(), *unit.flags, *digests) if names else None


def check(unit: Unit, tool: list[str]) -> list[str]:
    """Returns the unit's diagnostics, each with its notes."""
    unit.write()
    # While none of the files that it last included has changed, it needs no preprocessing either.
    listing = PASSES / f"{hash_of(unit.source, *unit.flags)}.included"
    names = listing.read_text().splitlines() if listing.exists() else []
    if (passed := pass_for(unit, tool, names)) and passed.exists():
        return []
    names = included_by(unit)
    listing.write_text("\n".join(names))
    if (passed := pass_for(unit, tool, names)) and passed.exists():
        return []
    result = unit.run(*TIDY, *unit.options(), unit.source, "--", *unit.flags)
    # A mistake in a .clang-tidy file shows only on standard error; the exit status stays 0.
    complaints = re.sub(r"(?m)^\d+ (warning|error).*\n", "", result.stderr)
    if result.returncode != 0 or complaints:
        output = re.sub(rf"\S*{unit.source}:(\d+)", lambda m: unit.locate(int(m[1])), result.stdout)
        diagnostics = re.split(r"(?m)^(?=\S.*:\d+:\d+: error: )", output)
        found = [text for text in (*diagnostics, complaints) if text.strip()]
        return found or [f"{unit.source}: clang-tidy ended with status {result.returncode}\n"]
    if passed and passed == pass_for(unit, tool, names):  # A file may have been edited meanwhile.
        passed.touch()
    return []


def check_all(units: list[Unit]) -> bool:
    tool = tool_identity()
    PASSES.mkdir(parents=True, exist_ok=True)
    shown: set[str] = set()  # A header's diagnostics come from every unit that includes it.
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        for future in as_completed([pool.submit(check, unit, tool) for unit in units]):
            for diagnostic in future.result():
                headline = diagnostic.partition("\n")[0]
                if headline not in shown:
                    shown.add(headline)
                    print(diagnostic, end="", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return not shown


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build directory in the checkout")
    parser.add_argument("files", type=Path, nargs="*", help="default: every .cc file")
    arguments = parser.parse_args()

    units = read_units(arguments.build.resolve())
    files = [file.resolve() for file in arguments.files] or project_files("*.cc")
    unlisted = [file for file in files if all(file not in unit.sources for unit in units)]
    for file in unlisted:
        print(f"{file}: error: not in {arguments.build}/compile_commands.json", flush=True)
    clean = check_all([unit for unit in units if set(files) & set(unit.sources)])
    return 0 if clean and not unlisted else 1


if __name__ == "__main__":
    sys.exit(main())
