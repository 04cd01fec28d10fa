"""Run `moc-gui` with the given arguments, and print as JSON when each launch stage was shown."""

import json
import os
import time
from itertools import pairwise

from moc_gui.qt.__main__ import prepare_process

prepare_process()

from PySide6.QtCore import QTimer  # noqa: E402

from moc_gui.qt.app import application  # noqa: E402

measurements, tick_times, create_window = {}, [], application.create_window


def create_monitored_window(app):
    window = create_window(app)
    state, umaps = window.state, window.umaps
    stages = {
        "Window (s)": lambda: window.windowHandle().isExposed(),
        "Clusters (s)": lambda: (
            state.has_data and not umaps.is_stale and umaps.plots[0].point_colours
        ),
        "Both UMAPs (s)": lambda: state.has_data and all(plot.embedding for plot in umaps.plots),
    }

    def record_tick():
        now = time.time()
        for name, is_shown in stages.items():
            if name not in measurements and is_shown():
                measurements[name] = now - float(os.environ["LAUNCHED"])
        if measurements:
            tick_times.append(now)
        if len(measurements) == len(stages) and not state.runner.foreground_tasks:
            app.exit()

    timer = QTimer(window, interval=2)
    timer.timeout.connect(record_tick)
    timer.start()
    return window


application.create_window = create_monitored_window
application.main()
measurements["Longest stall (ms)"] = 1000 * max(
    later - earlier for earlier, later in pairwise(tick_times)
)
print(json.dumps(measurements))
