"""The status bar: the cell count, job progress, and the Stop and Run buttons."""

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QProgressBar, QStatusBar

from moc_gui.qt.controls.factories import create_button, create_label
from moc_gui.qt.state.app_state import AppState

_POLL_MS = 100
_MESSAGE_TIMEOUT_MS = 8000


class StatusBar(QStatusBar):
    def __init__(self, state: AppState) -> None:
        super().__init__(sizeGripEnabled=False)
        self.state = state
        self.cell_count_label, self.step_label = create_label(), create_label(role="muted")
        self.progress_bar = QProgressBar(textVisible=False, maximum=100)
        self.progress_bar.setFixedWidth(110)
        self.stop_button = create_button(
            "Stop",
            "Stop what is being computed. Nothing is lost.",
            self.cancel_jobs,
            "stop",
            "flat",
        )
        self.run_button = create_button(
            "Run", "Resume what was stopped.", state.changed.emit, "play", "flat"
        )
        self.run_button.hide()
        self.addWidget(self.cell_count_label)
        for widget in (self.step_label, self.progress_bar, self.stop_button, self.run_button):
            self.addPermanentWidget(widget)
        self.setFixedHeight(26)
        self.setContentsMargins(0, 0, 8, 0)
        self.cell_count_label.setIndent(4)
        self._poll_timer = QTimer(self, interval=_POLL_MS)
        self._poll_timer.timeout.connect(self._update_progress)
        state.runner.activity_changed.connect(
            lambda: self._poll_timer.isActive() or self._poll_timer.start()
        )
        state.changed.connect(self.run_button.hide)
        state.selection.changed.connect(self._update_cell_count)
        state.notifications.announced.connect(
            lambda text: self.showMessage(text, _MESSAGE_TIMEOUT_MS)
        )
        self._update_progress()

    def cancel_jobs(self) -> None:
        """Cancel the foreground jobs, and show the Run button that resumes them."""
        self.run_button.setVisible(self.state.has_data)
        self.state.runner.cancel_foreground_jobs()

    def _update_cell_count(self) -> None:
        selection = self.state.selection
        self.cell_count_label.setText(
            f"{len(selection.mask):,} cells"
            + f" · {selection.count:,} selected" * (selection.count > 0)
        )

    def _update_progress(self) -> None:
        tasks = self.state.runner.foreground_tasks
        for widget in (self.step_label, self.progress_bar, self.stop_button):
            widget.setVisible(bool(tasks))
        if not tasks:
            self._poll_timer.stop()
            return
        # Prefer tasks that are not cancelled, then those other than UMAP, then those with progress.
        task = max(
            tasks,
            key=lambda task: (
                not task.cancel_requested,
                "UMAP" not in task.label,
                task.progress is not None,
                bool(task.label),
            ),
        )
        text = task.label or "Working"
        if task.cancel_requested:
            text = "Stopping: waiting for a library call, whose result will be dropped"
        self.step_label.setText(text)
        self.progress_bar.setMaximum(0 if task.progress is None else 100)
        self.progress_bar.setValue(round(100 * (task.progress or 0)))
