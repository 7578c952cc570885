import runpy

import numba
import pytest

from bestsubset.compiling.cache import load_or_compile

DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: content[::-1],
    "a hole": lambda content: content[:300] + bytes(200) + content[500:],
}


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
