"""Fails unless installing bestsubset needs no compiler on any supported platform.

An installer takes the newest release even if it has no wheel. So the releases are chosen first,
and each platform must then find a wheel of each. Only metadata is read.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from itertools import product
from pathlib import Path

PYTHONS = ("3.11", "3.12", "3.13", "3.14")
# Windows on ARM is absent because pyarrow and clevercsv have no wheels for it.
PLATFORMS = (
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
)
# Intel Macs take an older Numba, which has no wheel for Python 3.14.
INTEL_MAC = "sys_platform == 'darwin' and platform_machine == 'x86_64'"
OTHERS = "sys_platform != 'darwin' or platform_machine != 'x86_64'"
TARGETS = ((OTHERS, PLATFORMS, PYTHONS), (INTEL_MAC, ("x86_64-apple-darwin",), PYTHONS[:3]))


def index_flags() -> list[str]:
    """uv does not read pip's settings."""
    asked = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    index = os.environ.get("PIP_INDEX_URL") or run(asked).stdout.strip()
    return ["--default-index", index] if index else []


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True)


def faults(
    project: Path, machines: str, platforms: Sequence[str], pythons: Sequence[str]
) -> list[str]:
    """`machines` is a marker for these platforms, which share one choice of releases."""
    uv = [sys.executable, "-m", "uv", "--quiet", "pip"]
    # uv reuses releases from one environment in the next, so the newest Python comes first.
    markers = [f"({machines}) and python_version == '{python}'" for python in reversed(pythons)]
    with tempfile.TemporaryDirectory() as folder:
        settings = f"\n[tool.uv]\nenvironments = {markers}\n"
        Path(folder, "pyproject.toml").write_bytes(project.read_bytes() + settings.encode())
        releases = str(Path(folder, "pylock.toml"))
        resolve = [*uv, "compile", "--directory", folder, "pyproject.toml", "--universal"]
        resolve += ["--python-version", pythons[0], "-o", releases, *index_flags()]
        if (resolved := run(resolve)).returncode:
            return [resolved.stderr.strip()]
        install = [*uv, "install", "--dry-run", "--offline", "--only-binary", ":all:"]
        install += ["--target", folder, "-r", releases]
        found = []
        for platform, python in product(platforms, pythons):
            tried = run([*install, "--python-platform", platform, "--python-version", python])
            if tried.returncode:
                found.append(f"Python {python} on {platform}: {tried.stderr.strip()}")
        return found


def main() -> None:
    project = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "pyproject.toml"
    if found := [fault for target in TARGETS for fault in faults(project, *target)]:
        sys.exit("\n".join(found))
    pairs = sum(len(platforms) * len(pythons) for _, platforms, pythons in TARGETS)
    print(f"Every dependency has a wheel for all {pairs} pairs of platform and Python.")


if __name__ == "__main__":
    main()
