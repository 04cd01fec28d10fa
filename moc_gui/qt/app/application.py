"""Application start-up: the `moc-gui` command and `moc_gui.show`."""

import gc
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from moc_gui.api import Analysis, open_data
from moc_gui.data import Source
from moc_gui.qt.app.window import MainWindow
from moc_gui.qt.controls import prompts
from moc_gui.qt.jobs.garbage_collector import GarbageCollector
from moc_gui.qt.jobs.runner import Failure
from moc_gui.qt.style.theme import load_logo, theme
from moc_gui.runtime.heap import limit_malloc_arenas


def configure_application(app: QApplication) -> GarbageCollector:
    """Set the style, theme and runtime options, and return the running garbage collector."""
    app.setApplicationName("moc-gui")
    app.setStyle("Fusion")
    app.setWindowIcon(load_logo())
    theme.apply(str(prompts.get_settings().value("theme", "dark")))
    # A paint event enters Python hundreds of times, and each entry can wait one switch interval for
    # a busy worker to release the GIL.
    sys.setswitchinterval(0.0002)
    limit_malloc_arenas()
    return GarbageCollector(app)


def create_window(app: QApplication) -> MainWindow:
    """Create the main window with the stylesheet unset, as Qt rematches it on every reparenting."""
    stylesheet = app.styleSheet()
    app.setStyleSheet("")
    window = MainWindow()
    app.setStyleSheet(stylesheet)
    return window


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `moc-gui` command with the arguments `argv`, and return its exit code."""
    parser = ArgumentParser(prog="moc-gui", description="Explore single-cell RNA and ATAC data.")
    parser.add_argument(
        "inputs", nargs="*", type=Path, metavar="INPUT", help="files, directories or a project"
    )
    parser.add_argument("--demo", action="store_true", help="open simulated data")
    parser.add_argument(
        "--screenshot", type=Path, metavar="PNG", help="save the finished window, and quit"
    )
    options = parser.parse_args(argv)
    app = QApplication(sys.argv[:1])
    configure_application(app)
    window = create_window(app)
    gc.freeze()  # These objects live until exit, so exclude them from garbage collection.
    window.show()
    signal.signal(signal.SIGINT, lambda *_: window.close())
    sys.excepthook = lambda _, error, __: _report_uncaught_exception(window, error)
    if options.demo:
        window.document.open_source(Source(demo=True))
    else:
        window.document.open(options.inputs)
    if options.screenshot:
        _take_screenshot_when_idle(app, window, options.screenshot)
    exit_code = app.exec()
    window.state.runner.close()
    return exit_code


def show(*inputs: Any, **options: Any) -> Analysis:
    """Open the main window, and block until it is closed.

    Parameters
    ----------
    *inputs, **options
        The arguments of `open_data`: an AnnData, a MuData or paths. Alternatively, one `Analysis`.

    Returns
    -------
    Analysis
        The analysis when the window closed, with the parameters and annotations set in the window.

    Examples
    --------
    >>> adata = moc_gui.show(adata).to_anndata()
    """
    is_analysis = len(inputs) == 1 and isinstance(inputs[0], Analysis)
    analysis: Analysis = inputs[0] if is_analysis else open_data(*inputs, **options)
    app = cast(QApplication, QApplication.instance() or QApplication(sys.argv[:1]))
    was_gc_enabled, switch_interval = gc.isenabled(), sys.getswitchinterval()
    collector = configure_application(app)
    window, loop = create_window(app), QEventLoop()
    window.document.open_from_api(analysis.project)
    window.show()
    # Each timer tick also lets Python handle a keyboard interrupt from a notebook.
    close_poll_timer = QTimer(window, interval=100)
    close_poll_timer.timeout.connect(lambda: loop.quit() if window.state.runner.is_closed else None)
    close_poll_timer.start()
    try:
        loop.exec()
        return Analysis(window.state.take_snapshot(), analysis.observer)
    finally:
        close_poll_timer.stop()
        window.close()
        window.deleteLater()
        sys.setswitchinterval(switch_interval)
        collector.stop()
        gc.unfreeze()
        if was_gc_enabled:
            gc.enable()


def _report_uncaught_exception(window: MainWindow, error: BaseException) -> None:
    failure = Failure.from_exception(error)
    print(failure.details, file=sys.stderr)
    window.state.notifications.failed.emit(failure)


def _take_screenshot_when_idle(app: QApplication, window: MainWindow, path: Path) -> None:
    timer, idle_poll_count = QTimer(window, interval=100), 0

    def poll() -> None:
        nonlocal idle_poll_count
        idle_poll_count = 0 if window.state.runner.foreground_tasks else idle_poll_count + 1
        if idle_poll_count == 3:
            error_banner = window.banner_panel.error_banner
            error_message = error_banner.message_label.text() if error_banner.isVisible() else ""
            if not window.grab().save(str(path)):
                error_message = f"Cannot write {path}."
            if error_message:
                print(f"moc-gui: {error_message}", file=sys.stderr)
            app.exit(2 if error_message else 0)

    timer.timeout.connect(poll)
    timer.start()
