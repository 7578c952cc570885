import os
import runpy
import subprocess
import sys

import numba
import pytest

from bestsubset.compiling.cache import fingerprint, load_or_compile

DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: content[::-1],
    "a hole": lambda content: content[:300] + bytes(200) + content[500:],
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc", "sha256"])
def test_a_damaged_cache_is_compiled_again_once(tmp_path, monkeypatch, suffix, damage):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    source = tmp_path / "kernel.py"
    source.write_text("def twice(x):\n    return 2 * x\n")

    def compiles():
        function, notices = numba.njit(runpy.run_path(source, run_name="math")["twice"]), []
        load_or_compile(function, (numba.int64,), lambda: notices.append("compiling"))
        assert function(21) == 42
        return bool(notices)

    assert compiles()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


CALLER = """
from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.structs import Struct, reinterpret
class Pair:
    left: int
    right: float
as_pair, FACTOR = reinterpret(Struct(Pair)), 2
@kernel
def inner(address):
    return as_pair(address).left * FACTOR + 1
@kernel
def middle(address):
    return inner(address)
def outer(address):
    return middle(address)
"""


@pytest.mark.parametrize(
    ("old", "new"), [("+ 1", "- 1"), ("+ 1", "+ 3"), ("), 2", "), 3"), ("left: int", "left: float")]
)
def test_the_cache_sees_an_edit_to_a_kernel_a_constant_or_a_struct(old, new):
    def key(source):
        scope = {"__name__": "example"}
        exec(source, scope)
        return fingerprint(scope["outer"])

    assert key(CALLER) == key(CALLER) != key(CALLER.replace(old, new))


@pytest.mark.slow
def test_switching_off_the_compiler_gets_a_clear_message(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("a,b,y\n" + "".join(f"{k % 3},{k % 7},{k * k % 11}\n" for k in range(30)))
    command = [sys.executable, "-m", "bestsubset", "select", table, "-y", "y"]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode and "NUMBA_DISABLE_JIT is set" in done.stderr
    assert "Traceback" not in done.stderr
