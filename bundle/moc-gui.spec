"""The PyInstaller recipe for Linux, macOS and Windows. `python3 run bundle` builds it."""

import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgRenderer

RECIPE_DIRECTORY = Path(SPECPATH)
ROOT = RECIPE_DIRECTORY.parent
UNUSED_PACKAGES = ["polars", "distributed", "dask", "mypy", "pytest", "tkinter"]
UNUSED_FILES = re.compile(r"pyarrow.(include|src|tests)|arrow.*(flight|s3|gcs|azure)")


def render_icon(path):
    image = QImage(512, 512, QImage.Format.Format_ARGB32)
    image.fill(0)
    with QPainter(image) as painter:
        QSvgRenderer(str(ROOT / "resources/logo.svg")).render(painter)
    image.save(str(path))
    return path


icon = render_icon(Path(workpath) / "moc-gui.png")
package_names = {package.name for package in distributions()} - set(UNUSED_PACKAGES)
analysis = Analysis(
    [RECIPE_DIRECTORY / "launcher.py"],
    pathex=[ROOT],
    datas=[
        *((path, "moc_gui_resources") for path in (ROOT / "resources").glob("*.*")),
        *(entry for name in package_names for entry in copy_metadata(name)),
        *collect_data_files("pyjaspar", includes=["**/*2026*"]),
        *collect_data_files("rdata", excludes=["tests"]),
    ],
    # Modules that are imported by name at run time.
    hiddenimports=["umap", "moc_gui.analysis.compile_kernels", *collect_submodules("scipy", lambda name: ".tests" not in name)],
    excludes=UNUSED_PACKAGES,
    # numba caches a kernel by its source file, and the UMAP optimiser is loaded from its own.
    module_collection_mode={name: "py" for name in ("moc_gui", "umap", "scanpy")},
)
# Qt brings in the system's copy of libraries such as expat, which may be older than Python's own.
analysis.binaries = [
    (name, str(path) if (path := Path(sys.base_prefix, "lib", name)).is_file() else source, kind)
    if kind == "BINARY"
    else (name, source, kind)
    for name, source, kind in analysis.binaries
]
for entries in (analysis.binaries, analysis.datas):
    entries[:] = [entry for entry in entries if not UNUSED_FILES.search(entry[0])]
modules, has_icon = PYZ(analysis.pure), sys.platform != "linux"
programs = [
    EXE(
        modules,
        analysis.scripts,
        exclude_binaries=True,
        name=name,
        console=name == "moc-cli",
        icon=icon if has_icon else None,
        argv_emulation=name == "moc-gui",  # macOS passes a double-clicked file as an event.
    )
    for name in ("moc-gui", "moc-cli")
]
directory = COLLECT(*programs, analysis.binaries, analysis.datas, name="moc-gui")
if sys.platform == "darwin":
    document_type = {"CFBundleTypeExtensions": ["moc", "h5ad"], "CFBundleTypeRole": "Editor"}
    BUNDLE(
        directory,
        name="moc-gui.app",
        icon=icon,
        info_plist={
            "CFBundleExecutable": "moc-gui",
            "CFBundleDocumentTypes": [document_type],
            "LSBackgroundOnly": False,
        },
    )
elif sys.platform == "linux":
    plugins = (Path(DISTPATH) / "moc-gui/_internal/hdf5plugin").rglob("*.so")
    subprocess.run(["strip", "--strip-debug", *plugins], check=True)
    for path in (icon, RECIPE_DIRECTORY / "add-to-desktop"):
        shutil.copy(path, Path(DISTPATH) / "moc-gui")
