"""The benchmark's figures, their goals, and the table that shows them."""

from dataclasses import dataclass, field
from statistics import median

from .rig import GATED, NATIVE


@dataclass
class Figure:
    title: str
    unit: str
    # "speed" is of a time, and "rate" of a bandwidth; both must reach the goal.
    # "cost" is a ratio of times, and "extra" a difference; both must stay within it.
    comparison: str
    goal: float | None
    samples: dict[str, list[float]] = field(default_factory=lambda: {NATIVE: [], GATED: []})

    def compare(self, native, gated):
        if self.comparison == "extra":
            return gated - native
        return native / gated if self.comparison == "speed" else gated / native

    def rounds(self):
        """Each round is compared by itself, which cancels the host's slow drift."""
        native = self.samples[NATIVE] or [0.0] * len(self.samples[GATED])
        return [self.compare(*pair) for pair in zip(native, self.samples[GATED], strict=False)]

    @property
    def higher_is_better(self):
        return self.comparison in ("speed", "rate")

    def verdict(self):
        if self.goal is None or not self.rounds():
            return ""
        value = median(self.rounds())
        met = value >= self.goal if self.higher_is_better else value <= self.goal
        return "met" if met else "missed"

    def row(self):
        form, suffix = ("+.1f", f" {self.unit}") if self.comparison == "extra" else (".3f", "x")
        goal = ""
        if self.goal is not None:
            goal = f"{'at least' if self.higher_is_better else 'at most'} {self.goal:g}{suffix}"
        kind = {"speed": " as fast", "rate": " as fast", "cost": " as long", "extra": ""}
        return [
            f"{self.title}, {self.unit}",
            spread(self.samples[NATIVE], ".4g"),
            spread(self.samples[GATED], ".4g"),
            spread(self.rounds(), form, suffix + kind[self.comparison]),
            goal,
            self.verdict(),
        ]


def spread(values, form, suffix=""):
    if not values:
        return "-"
    return f"{median(values):{form}}{suffix} ({min(values):{form}} to {max(values):{form}})"


def all_figures():
    return {
        "step": Figure("training step", "ms", "speed", 0.99),
        "launch": Figure("launch and synchronise", "us", "speed", 0.99),
        "copy": Figure("copy to the GPU", "GB/s", "rate", 0.99),
        "context": Figure("cuInit and a context", "ms", "cost", 1.15),
        "allocate": Figure("cudaMalloc and cudaFree of 64 MiB", "us", "cost", 1.15),
        "memory-info": Figure("cudaMemGetInfo", "us", "cost", 1.5),
        "wait": Figure("blocking wait for 0.2 ms", "us", "extra", 50),
        "idle": Figure("process's CPU in a long wait", "%", "extra", 1),
        "idle-worker": Figure("worker's CPU in a long wait", "%", "extra", 1),
        "pin": Figure("pinning 1 GiB", "ms", "cost", None),
    }


def table(figures):
    rows = [["median (range)", NATIVE, GATED, "gated against native", "goal", ""]]
    rows += [figure.row() for figure in figures if any(figure.samples.values())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
