"""A real systemd in a VM that has already booted, with devgate installed as Meson would."""

import json
import shlex
from pathlib import Path
from typing import Self

from .harness import Vm

_CGROUP = "/sys/fs/cgroup/booted"
_PROGRAMS = (
    *("devgate", "devgated", "libdevgate-admin.so", "libdevgate-preload.so", "libdevgate-sim.so"),
    *("devgate-escort", "devgate-handover", "devgate-init", "devgate-launch"),
    *("devgate-compile", "devgate-tracer", "devgate-worker"),
)


class Systemd:
    """Use it as a context manager. Its exit ends every process that was started through it."""

    def __init__(self, vm: Vm, build: Path, stage: Path) -> None:
        self._vm = vm
        installed = json.loads((build / "meson-info/intro-installed.json").read_text())
        places = {Path(source): Path(place) for source, place in installed.items()}
        self._files = {s: place for s, place in places.items() if s.parent.name == "systemd"}
        self._programs = {
            stage / source.relative_to(build): place
            for source, place in places.items()
            if source.name in _PROGRAMS and "share" not in place.parts
        }

    def __enter__(self) -> Self:
        units = [str(s) for s in self._files if s.suffix in (".service", ".socket")]
        boot = shlex.join(["sh", str(Path(__file__).parent / "boot-systemd"), *units])
        self._pid = self._checked(f"""
            {boot} >/run/booted.log 2>&1 &
            until [ -S /proc/$pid/root/run/systemd/private ]; do
                kill -0 $! || {{ cat /run/booted.log >&2; exit 1; }}
                sleep 0.2; read pid </proc/$!/task/$!/children
            done
            echo $pid
        """).strip()
        return self

    def __exit__(self, *exception: object) -> None:
        self._checked(f"""
            kill -9 {self._pid}
            while [ -e /proc/{self._pid} ]; do sleep 0.1; done
            find {_CGROUP} -depth -type d -delete
        """)

    def install(self) -> None:
        """Each program becomes a new file, as in an upgrade."""
        by_folder = {}
        for source, place in self._programs.items():
            by_folder.setdefault(place.parent, []).append(str(source))
        self.run("\n".join(f"install -Dt {to} {' '.join(s)}" for to, s in by_folder.items()))

    def set_up(self) -> None:
        """Applies the sysusers and tmpfiles entries."""
        files = {source.name: source for source in self._files}
        self.run(f"""
            systemd-sysusers {files["sysusers.conf"]}
            systemd-tmpfiles --create {files["tmpfiles.conf"]}
        """)

    def run(self, script: str) -> str:
        """Gives its output. Any command that fails is an error."""
        return self._checked(f"nsenter --all --target {self._pid} sh -ec {shlex.quote(script)}")

    def _checked(self, script: str) -> str:
        result = self._vm.run(script)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout
