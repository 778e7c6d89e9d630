from tests.streams.rig import decoder, gst  # noqa: F401
