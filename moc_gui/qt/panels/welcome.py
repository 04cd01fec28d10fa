"""The welcome page, which the window shows until data is opened."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QFrame

from moc_gui.qt.controls.factories import (
    STRETCH,
    LayoutItem,
    create_button,
    create_column,
    create_label,
    create_row,
    escape_mnemonics,
)
from moc_gui.qt.style.theme import load_logo

_MAX_RECENT_INPUTS = 5


def format_paths(paths: Sequence[Path]) -> str:
    """Format `paths` as the text of a button or a menu item."""
    names = ", ".join(path.name for path in paths[:2]) + ", …" * (len(paths) > 2)
    return escape_mnemonics(f"{names}  —  {paths[0].parent.name}")


class WelcomePage(QFrame):
    """Buttons for the `actions` named "files", "directory" and "demo", and the recent inputs."""

    def __init__(
        self,
        actions: Mapping[str, Callable[[], object]],
        recent_inputs: Sequence[Sequence[Path]],
        open_paths: Callable[[Sequence[Path]], object],
    ) -> None:
        super().__init__()
        logo_label = create_label()
        logo_label.setPixmap(load_logo())
        logo_label.setScaledContents(True)
        logo_label.setFixedSize(72, 72)
        self.buttons = [
            create_button(
                "Open files…",
                "One file, or the RNA and ATAC files together: .h5, .h5ad, .h5mu, .rds, .loom, "
                "tables, or a .moc project.",
                actions["files"],
                role="primary",
            ),
            create_button(
                "Open a folder…", "A Cell Ranger, GEO or .zarr folder.", actions["directory"]
            ),
            create_button("Try the demo", "Simulated RNA and ATAC data.", actions["demo"]),
        ]
        rows: list[Sequence[LayoutItem]] = [
            [logo_label],
            [create_label("Drop counts or a finished analysis here", "title")],
            [create_label("RNA, ATAC or both, from Cell Ranger, scanpy, Seurat or GEO", "muted")],
            self.buttons,
            [create_label("Recent" if recent_inputs else "", "heading")],
        ]
        rows += [
            [
                create_button(
                    format_paths(paths), str(paths[0]), partial(open_paths, paths), role="flat"
                )
            ]
            for paths in recent_inputs[:_MAX_RECENT_INPUTS]
        ]
        layout = create_column(
            STRETCH, *(create_row(STRETCH, *row, STRETCH) for row in rows), STRETCH
        )
        layout.setSpacing(14)
        self.setLayout(layout)
