"""Cleanup of temporary directories, including those of killed processes."""

import subprocess
import sys

from moc_gui.runtime.temporary_directory import ManagedTemporaryDirectory

OWNER_SCRIPT = """
import sys
from pathlib import Path
from moc_gui.runtime.temporary_directory import ManagedTemporaryDirectory
directory = ManagedTemporaryDirectory(Path(sys.argv[1]))
(directory.path / "counts").write_text("1")
print(flush=True)
sys.stdin.read()
"""


def test_directory_is_removed_only_on_close_or_garbage_collection(tmp_path):
    open_directory = ManagedTemporaryDirectory(tmp_path)
    with ManagedTemporaryDirectory(tmp_path) as directory:
        assert open_directory.path.is_dir()
    assert not directory.exists()
    del open_directory
    assert not any(tmp_path.iterdir())


def test_directory_of_another_process_is_removed_only_after_it_is_killed(tmp_path):
    (unrelated_directory := tmp_path / "moc-gui-notes").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER_SCRIPT, tmp_path], **pipes) as owner:
        owner.stdout.readline()
        ManagedTemporaryDirectory(tmp_path).close()
        assert len(list(tmp_path.rglob("counts"))) == 1
        owner.kill()
    ManagedTemporaryDirectory(tmp_path).close()
    assert list(tmp_path.iterdir()) == [unrelated_directory]
