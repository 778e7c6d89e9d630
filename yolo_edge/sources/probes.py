"""Takes a GStreamer pipeline's H.264 or H.265 on its way into the decoder."""

from collections.abc import Callable
from typing import Any

from yolo_edge.sources.bitstream import Bitstream, Codec
from yolo_edge.sources.mapping import mapped
from yolo_edge.sources.packets import Copier
from yolo_edge.sources.samples import buffer_times

_CODECS: dict[str, Codec] = {"video/x-h264": "h264", "video/x-h265": "hevc"}


class DecoderProbe:
    """`make_copier` gets the stream's form, and the stamp from which its frames are shown."""

    def __init__(self, gst: Any, make_copier: Callable[[Bitstream, float], Copier]) -> None:
        self._gst = gst
        self._make_copier = make_copier
        self._copier: Copier | None = None
        self._header: bytes | None = None
        self._decoder: str | None = None

    def attach(self, _: Any, __: Any, element: Any) -> None:
        """For a pipeline's deep-element-added, since decodebin picks its decoder as it runs."""
        factory = element.get_factory()
        kinds = factory.get_metadata("klass").split("/") if factory else ()
        if "Decoder" in kinds and "Video" in kinds and (pad := element.get_static_pad("sink")):
            pad.add_probe(self._gst.PadProbeType.BUFFER, self._take, element.get_name())

    def _take(self, pad: Any, probed: Any, decoder: str) -> Any:
        gst, buffer, caps = self._gst, probed.get_buffer(), pad.get_current_caps()
        form = caps.get_structure(0)
        self._decoder = self._decoder or decoder  # a file may hold a second video
        codec = _CODECS.get(form.get_name())
        if not codec or decoder != self._decoder or form.get_string("alignment") != "au":
            return gst.PadProbeReturn.REMOVE
        has_header = form.has_field("codec_data")
        header = mapped(form.get_value("codec_data")).tobytes() if has_header else b""
        if self._copier is None:
            start = pad.get_sticky_event(gst.EventType.SEGMENT, 0).parse_segment().start
            self._copier = self._make_copier(Bitstream(codec, header), start / gst.SECOND)
        elif header != self._header:
            self._copier.bitstream = Bitstream(codec, header)
        self._header = header
        is_keyframe = not buffer.has_flags(gst.BufferFlags.DELTA_UNIT)
        self._copier.add(mapped(buffer).tobytes(), is_keyframe, *buffer_times(gst, buffer))
        return gst.PadProbeReturn.OK
