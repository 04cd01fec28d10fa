"""The real main window, for benchmarks to drive. As a script, it runs one scenario below.

It needs the environment variables that `window.py` sets, and prints its measurements as JSON.
"""

import gc
import json
import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from moc_gui.analysis import annotation
from moc_gui.data import Source
from moc_gui.qt.app.application import configure_application, create_window
from moc_gui.qt.plots.point_cloud import PointCloud
from moc_gui.qt.views.clusters.tree_actions import TreeActions
from moc_gui.qt.views.clusters.tree_view import TreeView
from moc_gui.qt.views.rare.rare_tab import RareTab

app = QApplication([])
configure_application(app)
window = create_window(app)
gc.freeze()  # As `moc-gui` does.
window.resize(1366, 768)
window.show()
state, umaps, measurements, stalls_ms = window.state, window.umaps, {}, []


def wait_until(condition, action=lambda: None):
    """Return the seconds from `action` until `condition` holds, and record the longest stall."""
    loop, timer, tick_times = QEventLoop(), QTimer(interval=2), [time.perf_counter()]

    def record_tick():
        tick_times.append(time.perf_counter())
        if len(tick_times) > 3 and condition():
            loop.quit()

    timer.timeout.connect(record_tick)
    timer.start()
    action()
    tick_times.append(time.perf_counter())
    loop.exec()
    timer.stop()
    stalls_ms.append(1000 * np.diff(tick_times).max())
    return tick_times[-1] - tick_times[0]


def is_idle():
    return not state.runner.foreground_tasks


def are_clusters_shown():
    return (
        state.has_data
        and not umaps.is_stale
        and umaps.plots[0].point_colours
        and umaps.plots[0].cloud
    )


def get_seconds_since_launch():
    return time.time() - float(os.environ["LAUNCHED"])


def measure_launch(target):
    measurements["window up (s)"] = get_seconds_since_launch()
    stalls_ms.clear()
    window.document.open_source(Source(demo=True)) if target == "demo" else window.document.open(
        [Path(target)]
    )
    wait_until(are_clusters_shown)
    measurements["clusters shown (s)"] = get_seconds_since_launch()
    wait_until(lambda: umaps.has_all_umaps)
    measurements["both UMAPs shown (s)"] = get_seconds_since_launch()
    wait_until(is_idle)
    measurements["longest stall (ms)"] = max(stalls_ms)


def measure_rare_updates(directory, *methods):
    """Time each new κ or μ until the chosen group, its heat map and the list show it."""
    measure_launch(directory)
    measurements.clear()
    tab, tracker = window.findChild(RareTab), window.findChild(RareTab).tracker
    state.requests.rare_tab_requested.emit()

    def time_change(change):
        wait_until(lambda: not any(slot.task for slot in state.runner.slots))
        conditions = (
            lambda group=tracker.group: tracker.group is not group or not group,
            lambda shown=tab.heat_map.result: tab.heat_map.result is not shown or not tracker.group,
            lambda: not tab.list_view.is_stale and not tab.list_view.slot.task,
        )
        end_times, start = {}, time.perf_counter()

        def record_times():
            for index, condition in enumerate(conditions):
                if condition():
                    end_times.setdefault(index, 1000 * (time.perf_counter() - start))
            return len(end_times) == len(conditions)

        wait_until(record_times, lambda: state.set_params("", **change))
        return [end_times[index] for index in range(len(conditions))]

    changes = [{"mu": mu} for mu in (0.15, 0.3, 0.05, 0.2)]
    changes += [{"kappa": kappa} for kappa in (0.03, 0.1, 0.3)]
    for method in methods:
        state.set_params("", rare_method=method, kappa=None, mu=None)
        durations = [time_change(change) for change in changes]
        measurements[method] = [
            f"{np.median(each):.0f}; {max(each):.0f}" for each in zip(*durations, strict=True)
        ]


def measure_tree_edits(directory):
    """Time each edit until both maps are painted, and until the tree is, without its evidence."""
    measure_launch(directory)
    measurements.clear()
    view, paint_times = window.findChild(TreeView), []
    paint_points = PointCloud.paint
    PointCloud.paint = lambda *args: (paint_points(*args), paint_times.append(time.perf_counter()))[
        0
    ]

    def time_edit(action):
        wait_until(lambda: not any(slot.task for slot in state.runner.slots))
        paint_times.clear()
        start = time.perf_counter()
        wait_until(lambda: len(paint_times) > 1 and not view.is_stale, action)
        app.processEvents()
        return 1000 * (paint_times[1] - start), 1000 * (time.perf_counter() - start)

    durations = {
        "resolution": [
            time_edit(partial(state.set_params, "", resolution=value))
            for value in (0.7, 0.5, 0.3, 0.2, 0.6, 0.9, 1, 1.2, 1.4, 0.8)
        ]
    }
    for name in ("split", "collapse"):
        actions = (TreeActions.from_name(state, "cluster", str(index)) for index in range(8))
        durations[name] = [time_edit(action.toggle_node) for action in actions]
    for name, values in durations.items():
        for part, milliseconds in zip(("maps", "tree"), np.transpose(values), strict=True):
            measurements[f"{name}, {part}: median and slowest (ms)"] = (
                f"{np.median(milliseconds):.0f}, {milliseconds.max():.0f}"
            )


def measure_memory(directory):
    """Measure resident memory over 400 changes, cycling through parameters with unused values."""
    measure_launch(directory)
    measurements.clear()
    resident_gigabytes = []
    for change_number in range(1, 401):
        offset = change_number // 8 * 19 % 51  # Permuted, since a larger k needs more memory.
        changes = (
            {"resolution": 0.4 + offset / 50},
            {"k": 20 + offset},
            {"rna_resolution": 0.405 + offset / 50},
            {"min_z": 4 + offset / 25},
            {"resolution": 1.41 - offset / 50},
            {"graph_k": 15 + offset},
            {"atac_resolution": 0.405 + offset / 50},
            {"umap_min_dist": 0.2 + offset / 200},
        )
        state.set_params("", **changes[change_number % len(changes)])
        wait_until(are_clusters_shown if change_number % 20 else is_idle)
        resident_gigabytes.append(psutil.Process().memory_info().rss / 1e9)
        if change_number % 50 == 0:
            measurements[f"{change_number - 49} to {change_number}"] = (
                np.median(resident_gigabytes[-50:]),
                max(resident_gigabytes[-50:]),
            )


def edit_until_killed(project, save_mode):
    window.document.open([Path(project)])
    wait_until(are_clusters_shown)
    print(time.time(), flush=True)
    while True:
        state.edit_config(
            annotation.assign_name(state.config, ~state.selection.mask, str(time.time())), ""
        )
        window.document.save() if save_mode == "save" else wait_until(lambda: True)


def run_scenario(*scenarios):
    """Run the function in `scenarios` that `sys.argv[1]` names, with the remaining arguments."""
    wait_until(lambda: window.windowHandle().isExposed())
    {scenario.__name__: scenario for scenario in scenarios}[sys.argv[1]](*sys.argv[2:])
    window.hide()
    state.runner.close()
    window.document.autosave.release()
    print(json.dumps(measurements))


if __name__ == "__main__":
    run_scenario(
        measure_launch, measure_rare_updates, measure_tree_edits, measure_memory, edit_until_killed
    )
