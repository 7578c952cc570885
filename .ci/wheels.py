"""Fails unless installing bestsubset needs no compiler on any supported platform.

Only metadata is read. An installer takes the newest release even if it has no wheel, so it is not
enough that some set of wheels exists: it must be the set that an installer would choose.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PYTHONS = ("3.11", "3.12", "3.13", "3.14")
# Windows on ARM is absent because pyarrow and clevercsv have no wheels for it.
PLATFORMS = {
    "x86_64-manylinux_2_28": PYTHONS,
    "aarch64-manylinux_2_28": PYTHONS,
    "x86_64-apple-darwin": PYTHONS[:3],  # Numba has no wheel there for 3.14
    "aarch64-apple-darwin": PYTHONS,
    "x86_64-pc-windows-msvc": PYTHONS,
}


def index_flags() -> list[str]:
    """uv does not read pip's settings."""
    asked = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    index = os.environ.get("PIP_INDEX_URL") or run(asked).stdout.strip()
    return ["--default-index", index] if index else []


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True)


def fault(resolve: list[str], platform: str, python: str) -> str | None:
    resolve = [*resolve, "--python-platform", platform, "--python-version", python]
    where = f"Python {python} on {platform}"
    wheels = run([*resolve, "--only-binary", ":all:"])
    chosen = wheels if wheels.returncode else run(resolve)
    if chosen.returncode:
        return f"{where}: {chosen.stderr.strip()}"
    lacking = sorted(set(chosen.stdout.split()) - set(wheels.stdout.split()))
    return f"{where}: one of these has no wheel: {', '.join(lacking)}" if lacking else None


def main() -> None:
    project = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1] / "pyproject.toml"
    resolve = [sys.executable, "-m", "uv", "pip", "compile", str(project), *index_flags()]
    resolve += ["--quiet", "--no-header", "--no-annotate"]
    targets = [(platform, python) for platform in PLATFORMS for python in PLATFORMS[platform]]
    with ThreadPoolExecutor(4) as pool:
        faults = [found for found in pool.map(lambda t: fault(resolve, *t), targets) if found]
    if faults:
        sys.exit("\n".join(faults))
    print(f"Every dependency has a wheel for all {len(targets)} pairs of platform and Python.")


if __name__ == "__main__":
    main()
