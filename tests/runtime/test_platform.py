"""Behaviour in containers, cluster jobs, read-only installations and on Windows."""

import io
import os
import subprocess
import sys
import tarfile
import threading
from pathlib import PurePosixPath, PureWindowsPath

import pytest

import moc_gui
from moc_gui import InputError
from moc_gui.io.assembly.discover import sort_in_reading_order
from moc_gui.runtime import resource_limits
from moc_gui.runtime.parallel import parallel_map, run_serially

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux system calls")


@pytest.mark.parametrize(
    ("cgroup_line", "limit_file"),
    [
        ("0::/slurm/job", "slurm/memory.max"),
        ("0::/job", "job/memory.high"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_memory_limits_respect_the_cgroup(cgroup_line, limit_file, tmp_path, monkeypatch):
    (tmp_path / limit_file).parent.mkdir(parents=True)
    (tmp_path / limit_file).write_text("123000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text(f"5:cpu,cpuacct:/\n{cgroup_line}\n")
    monkeypatch.setattr(resource_limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resource_limits, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    assert resource_limits.get_total_memory() == 123_000_000
    with pytest.raises(InputError, match="B of memory"):
        moc_gui.open_data(demo=True).rare()
    (tmp_path / limit_file).with_name("memory.stat").write_text(
        "anon 100000000\ntotal_rss 100000000\n"
    )
    assert resource_limits.get_free_memory() == 23_000_000


@pytest.mark.parametrize(
    ("slurm", "openmp", "expected"), [("3", "", [3]), ("4", "2,1", [4, 2]), ("", "many", [])]
)
def test_thread_limits_come_from_the_job(slurm, openmp, expected, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert list(resource_limits._iter_thread_limits()) == expected


def test_run_serially_starts_no_threads():
    thread_ids = run_serially(lambda: parallel_map(lambda _: threading.get_ident(), range(4)))
    assert set(thread_ids) == {threading.get_ident()}


@linux_only
def test_import_respects_cpu_affinity_and_works_without_writable_numba_cache():
    script = """
import os, numba.core.caching as caching
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
def raise_permission_error(_):
    raise PermissionError
caching.InTreeCacheLocator.ensure_cache_path = raise_permission_error
caching.UserWideCacheLocator.ensure_cache_path = raise_permission_error
from moc_gui.methods.clustering import louvain
from moc_gui.runtime.resource_limits import CPU_COUNT
print(CPU_COUNT)
"""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"1\n"


@pytest.mark.parametrize(("name", "mode"), [("good.tar", "w"), ("good.tar.zst", "w:zst")])
def test_archives_open_and_path_traversal_is_rejected(name, mode, small_directory, tmp_path):
    with tarfile.open(tmp_path / name, mode) as archive:
        archive.add(small_directory / "rna.h5ad", "run/rna.h5ad")
    assert len(moc_gui.open_data(tmp_path / name).labels(["sample"])) == 900
    with tarfile.open(tmp_path / "bad.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../outside"), io.BytesIO())
    with pytest.raises(InputError, match="outside the archive"):
        moc_gui.open_data(tmp_path / "bad.tar")


@pytest.mark.parametrize("path_type", [PurePosixPath, PureWindowsPath])
def test_sample_reading_order_is_platform_independent(path_type):
    files = [path_type("/new/a/m.h5"), path_type("/new/B/m.h5")]
    assert sort_in_reading_order(files, ()) == files[::-1]
    assert (
        sort_in_reading_order(files, [path_type("/old/a/m.h5"), path_type("/old/B/m.h5")]) == files
    )


def test_startup_imports_no_slow_library():
    script = "import sys, moc_gui.qt.app.application, moc_gui.cli.job; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow_modules = {
        # After a plain `import scipy`, each of these is imported when it is first used.
        *(
            f"scipy.{submodule}"
            for submodule in ("ndimage", "optimize", "spatial", "special", "stats")
        ),
        "sklearn",
        "anndata",
        "scanpy",
        "umap",
        "oxbow",
        "rdata",
        "Bio",
        "pyjaspar",
    }
    assert not slow_modules & set(loaded_modules)
