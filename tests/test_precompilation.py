"""The helper process that compiles kernels at the first launch."""

import numba

from moc_gui.runtime import precompilation


def test_process_runs_once_for_each_cache_and_is_awaited(monkeypatch, tmp_path):
    script = "import time; time.sleep(0.2); open('runs.txt', 'a').write('x')"
    (tmp_path / "helper.py").write_text(script)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(precompilation, "CPU_COUNT", 2)
    monkeypatch.setattr(precompilation, "_processes", [])
    for cache_name, expected in (("first", "x"), ("first", "x"), ("second", "xx")):
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / cache_name))
        precompilation.start_precompilation("helper")
        precompilation.wait_for_precompilation()
        assert (tmp_path / "runs.txt").read_text() == expected
