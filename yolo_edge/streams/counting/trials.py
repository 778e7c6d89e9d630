"""Keeps a recording that is tried with a service's config file out of that service's outputs."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from yolo_edge.sources.options import Source
from yolo_edge.support.errors import YoloEdgeError

log = logging.getLogger(__name__)

# Whoever reads these takes them for what the cameras have seen.
_SERVICE_OUTPUTS = ("webhook", "mqtt", "events", "counts", "clips", "record", "collect")
# Options that are refused without one of their outputs.
_NEEDS = {
    "every": ("counts",),
    "collect_gap": ("collect",),
    "collect_max_disk": ("collect",),
    "segment": ("save", "record"),
    "max_disk": ("save", "jsonl", "clips", "record"),
}


def options_for(
    sources: Sequence[Source], configured: Mapping[str, Any], typed: Collection[str]
) -> dict[str, Any]:
    """Those of a config's options that still hold when `sources` replace its own.

    Where recordings replace cameras, the service's outputs are left out. `typed` are the names of
    the options that were given with the new sources.
    """
    unwanted = [name for name in _SERVICE_OUTPUTS if name in configured and name not in typed]
    is_trial = unwanted and sources and not any(map(_is_live, sources))
    if not is_trial or not any(map(_is_live, configured.get("sources", ()))):
        return dict(configured)
    log.warning(
        "This run is on recordings, so it leaves out the config file's %s. "
        "To use an output, give it again, as in --%s.",
        ", ".join(unwanted),
        unwanted[0],
    )
    kept = {name: value for name, value in configured.items() if name not in unwanted}
    for name, outputs in _NEEDS.items():
        if not any(output in kept or output in typed for output in outputs):
            kept.pop(name, None)
    return kept


def _is_live(source: Source) -> bool:
    from yolo_edge.sources.reader import Reader  # It brings numpy.

    try:
        return Reader(source).live
    except YoloEdgeError:  # Such as a camera whose password is set only for the service.
        return True
