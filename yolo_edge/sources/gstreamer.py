"""Frames from a GStreamer pipeline, through GStreamer's own bindings and an appsink."""

import ctypes
import re
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from yolo_edge.sources.bitstream import Bitstream
from yolo_edge.sources.capture import Capture, Timeline
from yolo_edge.sources.certificates import trust_file
from yolo_edge.sources.display import Display
from yolo_edge.sources.lending import MOST_LENT
from yolo_edge.sources.packets import Copier, Tap
from yolo_edge.sources.probes import DecoderProbe
from yolo_edge.sources.samples import FORMATS, Samples, buffer_times
from yolo_edge.sources.source import (
    CERTIFICATE_ADVICE,
    KEYFRAME_TIMEOUT,
    POLL,
    RefusedError,
    SourceDownError,
    StallTimer,
    UnreachableError,
)
from yolo_edge.support.errors import YoloEdgeError

# videoconvert passes these formats through untouched. The sink drops nothing, so that every
# dropped frame is counted in one place.
_TAIL = (
    f"videoconvert name=last_converter ! video/x-raw,format={{{','.join(FORMATS)}}} "
    "! appsink name=frames sync=false max-buffers=2 enable-last-sample=false"
)
# Seconds of undecoded video at which a stream starts afresh. A burst on connecting is shorter.
_FAR_BEHIND = 15.0
_LOADING = threading.Lock()
# The bindings make each of these as it is first named, and other threads can see it half made.
_GST_ENUMS = (
    "BufferFlags",
    "EventType",
    "MessageType",
    "PadProbeReturn",
    "PadProbeType",
    "ParseFlags",
    "ResourceError",
    "State",
    "StateChangeReturn",
)
_VIDEO_ENUMS = ("VideoColorMatrix", "VideoColorRange")


@dataclass(frozen=True)
class Pipeline:
    """A description that ends in raw video.

    `properties` go to the element named "source", so that a path or URL is never parsed as
    part of the description. `display` is a file's, and otherwise the caps give the pixels' shape.
    `first_wait` is the seconds that the first frame may take. `certificates` are the only ones
    that an `rtspsrc` trusts, if there are any. `tap` gets the H.264 or H.265 that is decoded.
    """

    description: str = field(repr=False)
    properties: dict[str, str] = field(default_factory=dict, repr=False)
    live: bool = True
    path: Path | None = None
    display: Display | None = None
    first_wait: float = KEYFRAME_TIMEOUT
    certificates: list[str] = field(default_factory=list)
    tap: Tap | None = None


def bindings() -> tuple[Any, Any]:
    """The modules Gst and GstVideo."""
    # Cameras ask from their own threads, and gi loads a module's overrides in several steps.
    with _LOADING:
        return _load_bindings()


@cache
def _load_bindings() -> tuple[Any, Any]:
    # GStreamer would make libunwind's functions the first that later libraries find. A C++ library,
    # such as OpenVINO, then aborts at its first exception.
    with suppress(OSError):
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
    try:
        import gi

        for namespace in ("Gst", "GstApp", "GstVideo"):
            gi.require_version(namespace, "1.0")
        from gi.repository import Gst, GstApp, GstVideo  # noqa: F401 (GstApp adds sinks' methods)
    except (ImportError, ValueError) as error:
        raise YoloEdgeError(
            "GStreamer's Python bindings are missing. Run `sudo apt install python3-gi "
            "gir1.2-gst-plugins-base-1.0`, and make the environment with --system-site-packages."
        ) from error
    Gst.init([])
    for module, names in ((Gst, _GST_ENUMS), (GstVideo, _VIDEO_ENUMS)):
        for name in names:
            getattr(module, name)
    return Gst, GstVideo


def has_element(name: str) -> bool:
    return bindings()[0].ElementFactory.find(name) is not None


def read(pipeline: Pipeline, stop: threading.Event) -> Generator[Capture]:
    """Runs the pipeline once. A live one always ends in `SourceDownError`, unless it is stopped."""
    gst, video = bindings()
    running = _build(pipeline)
    sink, bus = running.get_by_name("frames"), running.get_bus()
    undecoded = running.get_by_name("undecoded")
    stall = StallTimer(pipeline.first_wait)
    samples, timeline = Samples(gst, video, pipeline.display), Timeline()
    newest: Capture | None
    started, next_look = False, 0.0
    try:
        running.set_state(gst.State.PLAYING)
        while not stop.is_set():
            sample = sink.try_pull_sample(int(POLL * gst.SECOND))
            if sample is not None:
                if not started and _is_untagged_by_nvidia(pipeline, running):
                    samples.colours = ("bt601", False)
                started = True
                position = None
                if not pipeline.live:
                    position = timeline.place(*buffer_times(gst, sample.get_buffer()))
                # Held here as long as `sample` is, so that its buffer counts as lent.
                newest = samples.capture(sample, position, pipeline.path)
                yield newest
                samples.lender.take_back(MOST_LENT)
                if not pipeline.live:
                    stall = StallTimer()  # a file has no rate to learn
                    continue  # the frames before an error come first
                stall.saw_data()
                if time.monotonic() < next_look:
                    continue
            next_look = time.monotonic() + POLL
            # This also discards other messages, which would pile up.
            if message := bus.pop_filtered(gst.MessageType.ERROR):
                raise _failure(message)
            if sample is None and sink.is_eos():
                if pipeline.live or not started:
                    raise SourceDownError("The stream ended.")
                return
            if undecoded and undecoded.props.current_level_time > _FAR_BEHIND * gst.SECOND:
                raise SourceDownError(f"Its decoder has fallen {_FAR_BEHIND:.0f} s behind.")
            stall.check()
    finally:
        # A camera stays busy while one of its buffers is held, even by this call's traceback.
        sample = newest = None
        samples.lender.take_back()
        running.set_state(gst.State.NULL)


def _is_untagged_by_nvidia(pipeline: Pipeline, running: Any) -> bool:
    """nvvidconv gives BT.601 and does not say so, and GStreamer takes untagged HD for BT.709."""
    caps = running.get_by_name("last_converter").get_static_pad("sink").get_current_caps()
    return "nvvidconv" in pipeline.description and "colorimetry" not in str(
        caps and caps.to_string()
    )


def _failure(message: Any) -> SourceDownError:
    gst, _ = bindings()
    error, details = message.parse_error()
    text = f"{error.message} {details}"
    if "(403)" in text:
        return RefusedError.of(403)
    if error.domain != "gst-resource-error-quark":
        return SourceDownError(error.message)
    if error.code == gst.ResourceError.NOT_AUTHORIZED or re.search(r"\(401\)|authentication", text):
        return RefusedError.of(401)
    factory = message.src.get_factory()
    if not factory or factory.get_name() != "rtspsrc":
        return SourceDownError(error.message)
    is_encrypted = message.src.props.location.startswith("rtsps")
    return UnreachableError(error.message + (f" {CERTIFICATE_ADVICE}" if is_encrypted else ""))


def _build(pipeline: Pipeline) -> Any:
    gst, _ = bindings()
    from gi.repository import GLib

    try:
        built = gst.parse_launch_full(
            f"{pipeline.description} ! {_TAIL}", None, gst.ParseFlags.FATAL_ERRORS
        )
    except GLib.Error as error:
        raise YoloEdgeError(f"GStreamer cannot build the pipeline: {error.message}.") from None
    for name, value in pipeline.properties.items():
        built.get_by_name("source").set_property(name, value)
    built.connect("deep-element-added", _withhold_grey_pictures)
    if pipeline.tap and pipeline.tap.listeners:
        probe = DecoderProbe(gst, partial(_copier, pipeline, pipeline.tap))
        built.connect("deep-element-added", probe.attach)
    if pipeline.certificates:
        _pin(built.get_by_name("source"), pipeline.certificates)
    return built


def _copier(pipeline: Pipeline, tap: Tap, bitstream: Bitstream, shown_from: float) -> Copier:
    origin = (pipeline.live, pipeline.path, pipeline.display)
    return Copier(tap, bitstream, *origin, shown_from=shown_from)


def _withhold_grey_pictures(_: Any, __: Any, element: Any) -> None:
    """Software decoders would make up the pictures that come before a stream's first keyframe."""
    if element.find_property("output-corrupt"):
        element.set_property("output-corrupt", False)


def _pin(rtspsrc: Any, certificates: list[str]) -> None:
    from gi.repository import Gio

    listed = [Gio.TlsCertificate.new_from_pem(text, -1) for text in certificates]
    # GIO reads the file as it is named. It asks about any certificate that the file does not clear.
    with trust_file(certificates) as file:
        rtspsrc.props.tls_database = Gio.TlsFileDatabase.new(file)
    rtspsrc.connect("accept-certificate", lambda _, __, shown, ___: any(map(shown.is_same, listed)))
