"""Fixtures that configure Qt and open the main window."""

import gc

import pytest
from PySide6.QtCore import QSettings
from PySide6.QtWidgets import QMessageBox

from moc_gui.qt.app import application
from moc_gui.qt.controls import prompts
from moc_gui.qt.jobs.runner import Task
from tests.qt.driver import Driver


@pytest.fixture(scope="session", autouse=True)
def configured_application(qapp, tmp_path_factory):
    _set_settings_directory(tmp_path_factory.mktemp("settings"))
    application.configure_application(qapp)
    yield
    gc.enable()


def _set_settings_directory(directory):
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(directory))


@pytest.fixture
def launch_window(qapp, qtbot, tmp_path, monkeypatch, memoized_methods):
    """A factory that opens a window on the given paths and returns its `Driver`.

    Teardown closes each window, and fails on a leaked thread or an internal error.
    """
    _set_settings_directory(tmp_path / "settings")
    monkeypatch.setattr(prompts, "ask_to_save", lambda _: QMessageBox.StandardButton.Discard)
    drivers, running_tasks, original_run = [], set(), Task.run

    def run_tracked(task):
        running_tasks.add(task)
        original_run(task)
        running_tasks.remove(task)

    # Track tasks inside the worker threads: a `JobSlot` would not report a task that it leaked.
    monkeypatch.setattr(Task, "run", run_tracked)

    def launch_window(*paths):
        drivers.append(driver := Driver(application.create_window(qapp), qtbot, monkeypatch))
        if paths:
            driver.window.document.open(paths)
            driver.wait_until_idle()
        return driver

    yield launch_window
    for driver in drivers:
        monkeypatch.setattr(prompts, "ask_to_save", lambda _: QMessageBox.StandardButton.Discard)
        assert driver.window.close()
        assert not [
            failure.details
            for failure in driver.failures
            if failure.message.startswith("Something went wrong")
        ]
        driver.window.deleteLater()
    assert not running_tasks
    qtbot.wait(10)


@pytest.fixture
def ui(launch_window, small_directory):
    return launch_window(small_directory)


@pytest.fixture
def demo_ui(launch_window):
    driver = launch_window()
    driver.click_button("Try the demo")
    return driver
