"""Loops over many names report progress, so that they can be paused and cancelled."""

import re
from functools import partial

import pytest

from moc_gui.data.arrays import match_names
from moc_gui.data.intervals import parse_regions
from moc_gui.runtime.progress import progress_callback


@pytest.mark.parametrize("process", [parse_regions, partial(match_names, re.compile("chr1"))])
def test_loop_over_names_reports_progress_in_batches(process):
    reports = []
    with progress_callback(reports.append):
        process(["chr1:100-200"] * 10_000)
    assert 1 < len(reports) < 100
