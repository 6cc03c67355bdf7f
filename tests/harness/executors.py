"""Shipped profiles, as they would be if they asked for executors."""

from support import ROOT


def with_executors(folder, base, *families):
    """Fills `folder` for --profiles. A profile there replaces the shipped one and its policy."""
    folder.mkdir()
    for family in families:
        for pattern in ("*.profile.toml", "*.policy.toml"):
            for file in (ROOT / "drivers" / family).glob(pattern):
                first = "executor = true\n" if file.name == f"{base}.profile.toml" else ""
                (folder / file.name).write_text(first + file.read_text())
    (folder / "z.policy.toml").write_text(f"version = 1\n{base}.quota.executors = 2\n")
    return folder
