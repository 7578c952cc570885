"""Fails unless installing bestsubset needs no compiler on any supported platform.

An installer takes the newest release even if it has no wheel. So the releases are chosen first,
and each platform must then find a wheel of each. Only metadata is read.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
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
TARGETS = [
    *((python, OTHERS, PLATFORMS) for python in PYTHONS),
    *((python, INTEL_MAC, ("x86_64-apple-darwin",)) for python in PYTHONS[:3]),
]


def index_flags() -> list[str]:
    """uv does not read pip's settings."""
    asked = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    index = os.environ.get("PIP_INDEX_URL") or run(asked).stdout.strip()
    return ["--default-index", index] if index else []


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True)


def faults(project: Path, python: str, machines: str, platforms: Sequence[str]) -> list[str]:
    """`machines` is a marker for these platforms, which share one choice of releases."""
    uv = [sys.executable, "-m", "uv", "--quiet", "pip"]
    with tempfile.TemporaryDirectory() as folder:
        marker = f"({machines}) and python_version == '{python}'"
        settings = f'\n[tool.uv]\nenvironments = ["{marker}"]\n'
        Path(folder, "pyproject.toml").write_bytes(project.read_bytes() + settings.encode())
        common = ["--directory", folder, "--python-version", python]
        resolve = [*uv, "compile", *common, "pyproject.toml", "--universal", "-o", "pylock.toml"]
        if (resolved := run([*resolve, *index_flags()])).returncode:
            return [f"Python {python}: {resolved.stderr.strip()}"]
        install = [*uv, "install", *common, "-r", "pylock.toml", "--target", folder, "--dry-run"]
        install += ["--offline", "--only-binary", ":all:", "--python", sys.executable]
        return [
            f"Python {python} on {platform}: {tried.stderr.strip()}"
            for platform in platforms
            if (tried := run([*install, "--python-platform", platform])).returncode
        ]


def main() -> None:
    project = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "pyproject.toml"
    with ThreadPoolExecutor(len(TARGETS)) as pool:
        found = list(chain(*pool.map(lambda target: faults(project, *target), TARGETS)))
    if found:
        sys.exit("\n".join(found))
    pairs = sum(len(platforms) for *_, platforms in TARGETS)
    print(f"Every dependency has a wheel for all {pairs} pairs of platform and Python.")


if __name__ == "__main__":
    main()
