"""report.html: one file that needs no network."""

import html
import re

from yolo_edge.calibration.agreement import CLEAR_SCORE
from yolo_edge.calibration.guard import DEFAULT_MAX_DROP
from yolo_edge.export.pairs import ImagePair
from yolo_edge.export.report import ExportReport
from yolo_edge.model.calibrated_looks import CalibratedLooks
from yolo_edge.support.pages import render

_FIGURE = re.compile(r'base64,([\w+/=]+)"><figcaption><b class="\w+">\w+</b> ([^<]*)</figcaption>')
_NOTES = re.compile(r'<ul class="notes">(.*?)</ul>', re.DOTALL)
_NOTE = re.compile(r"<li>([^<]*)</li>")


def render_page(
    report: ExportReport, pairs: list[ImagePair], looks: CalibratedLooks | None = None
) -> str:
    return render(
        __package__,
        "report.html",
        report=report,
        pairs=pairs,
        looks=looks,
        default_limit=DEFAULT_MAX_DROP,
        clear_score=CLEAR_SCORE,
    )


def is_our_page(page: str) -> bool:
    return "<title>Export of " in page and "--int8: #" in page


def pairs_in(page: str) -> list[ImagePair]:
    """The images of a page that `render_page` wrote. They are stored nowhere else."""
    figures = _FIGURE.findall(page)
    notes = (tuple(map(html.unescape, _NOTE.findall(items))) for items in _NOTES.findall(page))
    return [
        ImagePair(html.unescape(name), float_jpeg, int8_jpeg, next(notes, ()))
        for (float_jpeg, name), (int8_jpeg, _) in zip(figures[::2], figures[1::2], strict=False)
    ]
