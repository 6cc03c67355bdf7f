"""The man pages, the completion and debian/ agree with the programs and their build."""

import re
import subprocess

import pytest
from support import BUILD, ROOT

pytestmark = pytest.mark.release_only

COMPLETE = """
source /usr/share/bash-completion/bash_completion
source "$0"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE="$*"
COMP_POINT=${#COMP_LINE}
"_$1" "$1"
echo "${COMPREPLY[@]}"
"""


def help_of(program, *words):
    return subprocess.check_output([BUILD / "tools" / program, *words, "--help"], text=True)


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


def flags_of(*command):
    options = re.findall(r"^  -\S+", help_of(*command), re.MULTILINE)
    assert options
    return flags_in(" ".join(options))


def subcommands(*parent):
    listed = help_of("devgate", *parent).partition("Subcommands:")[2]
    return re.findall(r"^  ([a-z]+) ", listed.split("\n\n")[0], re.MULTILINE)


def commands():
    """Each as its words."""
    found = [
        (name, *more) for name in subcommands() for more in zip(subcommands(name), strict=True)
    ]
    found += [(name,) for name in subcommands() if not subcommands(name)]
    assert ("run",) in found and ("policy", "check") in found
    return found


def page(name):
    return (ROOT / "tools/dist/man" / name).read_text().replace("\\-", "-")


def entries(text):
    """The heads of a page's tagged paragraphs."""
    return " ".join(re.findall(r"^\.TP\n(.*)", text, re.MULTILINE))


def source_of(directory):
    return "".join(file.read_text() for file in (ROOT / "tools" / directory).glob("*.cc"))


def settings_in(source):
    return set(re.findall(r'"(\w+)"', "".join(re.findall(r"only_keys\(\s*\{([^}]*)", source))))


def completions(*words):
    script = ROOT / f"tools/dist/completion/{words[0]}.bash"
    # With no devgate on PATH, nothing asks this host for its devices.
    command = ["/bin/bash", "-c", COMPLETE, script, *words]
    return set(subprocess.check_output(command, text=True, env={"PATH": "/nonexistent"}).split())


def test_the_man_page_has_each_subcommand_with_its_flags():
    top, *parts = page("devgate.1").split("\n.SH EXIT STATUS")[0].split("\n.SS ")
    assert flags_in(entries(top)) == flags_of("devgate")
    documented = {
        tuple(re.match(r"[a-z ]+", part)[0].split()): flags_in(entries(part)) | {"--help"}
        for part in parts
    }
    assert documented == {words: flags_of("devgate", *words) for words in commands()}


def test_completion_has_each_subcommand_with_its_flags():
    assert completions("devgate", "") == {*subcommands(), *flags_of("devgate")}
    assert completions("devgate", "policy", "") == {*subcommands("policy"), "--help"}
    for words in commands():
        assert completions("devgate", *words, "-") - {"--"} == flags_of("devgate", *words)


def test_the_daemons_flags_are_in_both():
    assert flags_in(entries(page("devgated.8"))) == flags_of("devgated")
    assert completions("devgated", "-") == flags_of("devgated")


def test_the_plugins_flags_are_in_its_page():
    assert flags_in(entries(page("devgate-kubelet-plugin.8"))) == flags_of("devgate-kubelet-plugin")


def test_the_runtimes_flags_annotations_and_settings_are_in_its_page():
    """Its --help is the real runtime's, so its source has to say."""
    source = source_of("runtime")
    flags = {f"--{name}" for name in re.findall(r'own\.last\("([\w-]+)"', source)}
    annotations = set(re.findall(r'"annotations", "(devgate\.\w+)"', source))
    heads = entries(page("devgate-runtime.8")).split()
    assert flags_in(" ".join(heads)) == flags
    assert {head for head in heads if head.startswith("devgate.")} == annotations
    assert settings_in(source) <= set(heads)


def test_each_of_the_daemons_settings_is_in_its_page():
    text = page("devgated.toml.5")
    tables = re.findall(r"^\.SS \[(\w+)", text, re.MULTILINE)
    assert {*entries(text).split(), *tables} - {".B"} == settings_in(source_of("devgated"))


def test_the_packages_have_the_programs_version():
    version = subprocess.check_output([BUILD / "tools/devgate", "--version"], text=True).strip()
    assert (ROOT / "debian/changelog").read_text().startswith(f"devgate ({version}) ")
    assert f"plugin:{version}\n" in (ROOT / "tools/dist/kubernetes/daemonset.yaml").read_text()


def test_the_packages_declare_what_the_build_needs():
    listed = (ROOT / "tools/dev/build.packages").read_text().splitlines()[1:]
    declared = re.findall(r"^ ([a-z0-9.+-]+)", (ROOT / "debian/control").read_text(), re.MULTILINE)
    assert set(listed) - set(declared) == {"ccache", "g++", "ninja-build"}
