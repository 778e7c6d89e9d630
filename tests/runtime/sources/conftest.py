import pytest

from tests.streams.rig import require_gstreamer


@pytest.fixture
def gst():
    return require_gstreamer()
