"""Process-level tests of the app. Xvfb covers the xcb plugin, which offscreen tests never load."""

import os
import shutil
import subprocess
import sys

import pytest
from PySide6.QtGui import QImage


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="xvfb-run is not installed")
@pytest.mark.parametrize(("arguments", "exit_code"), [(["--demo"], 0), (["absent.h5ad"], 2)])
def test_screenshot_under_xvfb(arguments, exit_code, tmp_path):
    command = [sys.executable, "-m", "moc_gui.qt", *arguments, "--screenshot", "window.png"]
    environment = os.environ | {
        "QT_QPA_PLATFORM": "xcb",
        "XDG_CONFIG_HOME": str(tmp_path),
        "NUMBA_THREADING_LAYER": "workqueue",
    }
    xvfb_command = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1366x768x24"]
    result = subprocess.run(
        [*xvfb_command, *command],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert result.returncode == exit_code, result.stderr
    assert "Traceback" not in result.stdout + result.stderr
    image = QImage(str(tmp_path / "window.png"))
    colours = {image.pixel(x, y) for x in range(270, 1070, 3) for y in range(80, 380, 3)}
    assert (len(colours) > 200) == (exit_code == 0)


def test_icon_directory_of_killed_process_is_removed_on_next_start(tmp_path):
    script = """
import os
from PySide6.QtWidgets import QApplication
from moc_gui.qt.style.theme import theme
app = QApplication([])
theme.apply("dark")
os._exit(0)
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    for _ in range(2):
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert len(list(tmp_path.glob("moc-gui-*"))) == 1
