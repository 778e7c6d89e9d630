"""The benchmarks of sixteen cameras run from end to end, in small."""

import subprocess
import sys

import pytest

from tests.rigs.environment import ROOT
from tests.rigs.kernel_cases import column
from tests.rigs.streams import gst  # noqa: F401

pytestmark = pytest.mark.usefixtures("gst")


def printed_by(module, seconds):
    command = [sys.executable, "-m", f"benchmarks.streams.{module}", "--seconds", str(seconds)]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def test_a_frame_that_is_used_has_only_its_needed_rows_copied_and_a_dropped_one_none():
    printed = printed_by("host_cost", 1)
    every_frame, too_slow = map(float, column(printed, "MB copied a frame"))
    # A third of the brightness and all of the colour is 1.73 MB. One more copy would add 3.11.
    assert 0 < every_frame < 2 and 0 < too_slow < 1.4


def test_overlap_is_measured_both_ways():
    printed = printed_by("overlap", 0.3)
    assert column(printed, "Overlap") == ["No", "Yes"]
    assert all(float(rate) > 0 for rate in column(printed, "Results a second"))
