"""Prints results as they come, and writes them with the logs."""

import json
import tarfile
import threading
import time
from dataclasses import asdict

from .rig import Failure


class Report:
    def __init__(self):
        self.results = []
        self.figures = {}
        self.lock = threading.Lock()
        self.started = time.monotonic()

    def add(self, name, problems, seconds):
        with self.lock:
            self.results.append({"name": name, "seconds": round(seconds, 1), "problems": problems})
            print(f"{'FAIL' if problems else 'ok':5} {name:28} {seconds:5.1f} s")
            for problem in problems:
                print(f"        {problem}")

    def check(self, name, find_problems):
        start = time.monotonic()
        try:
            problems = find_problems()
        except Failure as failure:
            problems = str(failure).splitlines()
        self.add(name, problems, time.monotonic() - start)

    def write(self, folder):
        figures = {name: asdict(f) | {"verdict": f.verdict()} for name, f in self.figures.items()}
        document = {"version": 1, "results": self.results, "figures": figures}
        (folder / "results.json").write_text(json.dumps(document, indent=1) + "\n")
        with tarfile.open(folder / "results.tar.gz", "w:gz") as archive:
            for name in ("results.json", "logs"):
                archive.add(folder / name, name)

    def close(self):
        """Prints the totals, and returns the exit status."""
        failed = [result["name"] for result in self.results if result["problems"]]
        print(f"\nIt took {time.monotonic() - self.started:.0f} s.")
        if failed:
            print("Failed:", ", ".join(failed))
        print(f"{len(self.results) - len(failed)} passed, {len(failed)} failed")
        return 1 if failed or not self.results else 0
