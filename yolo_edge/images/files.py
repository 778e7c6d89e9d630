"""Finding and reading image files. Labels, training, calibration and running all go through here.

So they agree on which way up an image is.
"""

import logging
import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from yolo_edge.images.conversion import DeepPixels, from_16_bits, to_bgr
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.errors import ImageError, YoloEdgeError
from yolo_edge.support.files import walk
from yolo_edge.support.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS

log = logging.getLogger(__name__)

_FORMAT_OF = {
    f".{suffix}": name
    for name, suffixes in {
        "JPEG": "jpg jpeg jpe jfif mpo",
        "PNG": "png",
        "WEBP": "webp",
        "AVIF": "avif",
        "TIFF": "tif tiff",
        "BMP": "bmp dib",
        "PPM": "ppm pgm pbm pnm",
        "JPEG2000": "jp2",
    }.items()
    for suffix in suffixes.split()
}
# Content decides among these. Left open, Pillow would run a PostScript file that is named .jpg.
_FORMATS = (*dict.fromkeys(_FORMAT_OF.values()), "GIF")
_UNREAD_STILLS = frozenset(
    ".heic .heif .hif .jxl .psd .svg .tga .exr .dcm .dng .cr2 .cr3 .nef .arw .raf .orf .rw2".split()  # noqa: SIM905
)
# Files that hold one picture, whether or not we read it. A GIF is a video.
IMAGE_SUFFIXES = _FORMAT_OF.keys() | _UNREAD_STILLS
UNREAD_FORMAT = "is in a format that is not read: convert it to JPEG or PNG"
_NO_FIXED_RANGE = "has samples with no fixed range: save it with 8 or 16 bits"
# Photographs by NASA (public domain), Rachel Michetti and Stefan van der Walt (both CC0).
SAMPLE_PHOTOGRAPH = Path(__file__).with_name("sample.jpg")

_END_OF_JPEG = b"\xff\xd9"
# libjpeg's words for missing data. It warns of other things in files that are whole.
_JPEG_LOSS = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_MIRRORINGS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # by EXIF orientation, as cv2.flip's codes
_TAGS = ExifTags.Base
_warnings_lock = threading.Lock()


class ImageHeader(NamedTuple):
    """An image's upright size, and the EXIF orientation (1 to 8) that makes it so."""

    path: Path
    width: int
    height: int
    orientation: int


def is_image(path: Path) -> bool:
    """Judged by name. Hidden files, such as macOS's `._x.jpg`, are not images."""
    return path.suffix.lower() in _FORMAT_OF and not path.name.startswith(".")


def is_unread_image(path: Path) -> bool:
    """A picture to its owner, but in a format that we do not read."""
    suffix = path.suffix.lower()
    return (suffix in _UNREAD_STILLS or suffix == ".gif") and not path.name.startswith(".")


def images_among(files: Iterable[Path]) -> list[Path]:
    """The images. Pictures in other formats are counted in a warning."""
    listed = list(files)
    if unread := list(filter(is_unread_image, listed)):
        log.warning(
            "%d skipped: %s files are not read. Convert them to JPEG or PNG. The first: %s",
            len(unread),
            " and ".join(sorted({file.suffix.lower() for file in unread})),
            unread[0],
        )
    return list(filter(is_image, listed))


def images_under(folder: Path) -> list[Path]:
    """Every image in `folder` and its subfolders, sorted."""
    return sorted(images_among(walk(folder)))


def read_header(path: Path) -> ImageHeader:
    with _opened(path) as (_, header):
        return header


def read_image(path: str | PathLike[str]) -> Pixels:
    """8-bit BGR, turned upright as its EXIF tag asks.

    A 16-bit image that uses little of its range is stretched. A transparent one is laid on a
    background that its outline stands out from.
    """
    with _opened(Path(path)) as (image, header):
        pixels = _decoded(header.path, image, "BGR")
        # A TIFF is turned as it is decoded.
        return pixels if image.format == "TIFF" else _upright(pixels, header.orientation)


def from_pillow(image: Image.Image) -> Pixels:
    """Like `read_image`, for an image in memory. Of 16-bit colour, Pillow keeps only 8 bits."""
    try:
        own = image.copy()
    except Exception as error:  # As in `_opened`.
        raise YoloEdgeError(f"The Pillow image is closed or damaged ({error}).") from error
    if own.mode == "F" or (own.mode == "I" and (np.asarray(own) >> 16).any()):
        raise YoloEdgeError(f"The Pillow image {_NO_FIXED_RANGE}.")
    if not (own.width and own.height):
        raise YoloEdgeError("The Pillow image is empty.")
    return _upright(to_bgr(own), _orientation(own))


def check_image(path: Path) -> None:
    """Raises what `read_image` would, with less work."""
    with _opened(path) as (image, _):
        _decoded(path, image, "GRAY", min_width=1, min_height=1)


def read_thumbnail(path: Path, side: int) -> Pixels:
    """The upright image in grey, squeezed into a square. A JPEG is decoded at a reduced size."""
    with _opened(path) as (image, header):
        # Several pixels for each of the thumbnail's, so that a resized copy gives the same one.
        pixels = _decoded(path, image, "GRAY", min_width=4 * side, min_height=4 * side)
        turn = 1 if image.format == "TIFF" else header.orientation
    grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if pixels.shape[2] == 3 else pixels
    small = cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA)
    return _upright(cast(Pixels, small), turn)


def encode_image(image: Pixels, suffix: str) -> bytes:
    """The content of a file with that suffix, for any suffix that we read."""
    if (name := _FORMAT_OF.get(suffix.lower())) is None:
        raise YoloEdgeError(f"Cannot write {suffix} files. Use .jpg or .png.")
    content = BytesIO()
    Image.fromarray(image[..., ::-1]).save(content, name, quality=95, compress_level=1)
    return content.getvalue()


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Image.Image, ImageHeader]]:
    """Whatever is wrong with the file, also while the block decodes it, becomes an ImageError."""
    too_large = f"is over the limit of {MAX_IMAGE_PIXELS:,} pixels or {MAX_IMAGE_BYTES:,} bytes"
    try:
        if path.stat().st_size > MAX_IMAGE_BYTES:
            raise ImageError(path, too_large)
        with path.open("rb") as file:
            # Pillow warns of odd metadata, and the filter for that is shared between threads.
            with _warnings_lock, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                image = Image.open(file, formats=_FORMATS)
                header = _header(path, image)
            if header.width * header.height > MAX_IMAGE_PIXELS:
                raise ImageError(path, too_large)
            yield image, header
    except Image.DecompressionBombError:
        raise ImageError(path, too_large) from None
    except UnidentifiedImageError:
        with path.open("rb") as file:
            unread = is_unread_image(path) or file.read(12)[4:].startswith(b"ftyphei")
        fault = UNREAD_FORMAT if unread else "is not an image, or is damaged"
        raise ImageError(path, fault) from None
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # On damaged data, Pillow's parsers raise errors of any type.
        if isinstance(error, OSError) and error.strerror:
            raise ImageError(path, "cannot be opened", error.strerror) from error
        raise ImageError(path, "is damaged", str(error)) from error


def _header(path: Path, image: Image.Image) -> ImageHeader:
    if is_unread_image(path) and image.format == "TIFF":  # A camera's raw file, or its thumbnail.
        raise ImageError(path, UNREAD_FORMAT)
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ImageError(path, _NO_FIXED_RANGE)
    orientation = _orientation(image)
    width, height = image.size
    if image.format == "TIFF":  # Pillow has already turned this one's size.
        exif = image.getexif()
        width, height = exif[_TAGS.ImageWidth], exif[_TAGS.ImageLength]
    size = (height, width) if orientation > 4 else (width, height)
    return ImageHeader(path, *size, orientation)


def _orientation(image: Image.Image) -> int:
    """From 1 to 8. An image whose EXIF is damaged stays as it is stored, as viewers show it."""
    # Pillow would also obey an orientation in XMP, which browsers and OpenCV do not.
    for key in ("xmp", "XML:com.adobe.xmp"):
        image.info.pop(key, None)
    try:
        # The base class's method, because a PNG's own would decode every pixel.
        stated = Image.Image.getexif(image).get(_TAGS.Orientation)
    except Exception:  # A tag is parsed when it is asked for, and may fail with any error.
        return 1
    return next((number for number in range(1, 9) if number == stated), 1)


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation > 4:
        pixels = cast(Pixels, cv2.transpose(pixels))
    if orientation in _MIRRORINGS:
        pixels = cast(Pixels, cv2.flip(pixels, _MIRRORINGS[orientation]))
    return pixels


def _decoded(path: Path, image: Image.Image, jpeg_colours: str, **jpeg_size: int) -> Pixels:
    if image.format in ("JPEG", "MPO"):
        # Pillow and OpenCV fill in lost data with grey, and do not tell their caller.
        # A download that stopped may end in zeros, and a whole image may lack its last marker.
        content = path.read_bytes().rstrip(b"\0") + _END_OF_JPEG
        try:
            if image.mode != "CMYK":
                return cast(Pixels, simplejpeg.decode_jpeg(content, jpeg_colours, **jpeg_size))
            simplejpeg.decode_jpeg(content, "CMYK", min_width=1, min_height=1)
        except ValueError as error:
            if _JPEG_LOSS.search(str(error)):
                raise
    deep_colour = _has_16_bit_colour(image)
    image.load()  # Pillow reports damage, where OpenCV would print it.
    if deep_colour:
        deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if deep is not None and deep.dtype == np.uint16 and deep.shape[1::-1] == image.size:
            return from_16_bits(cast(DeepPixels, deep))
    return to_bgr(image)


def _has_16_bit_colour(image: Image.Image) -> bool:
    """Pillow reads only the upper 8 bits of these. It tells so only before it has decoded them."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "TIFF", "PPM"):
        return False
    # The decoder's arguments name the file's own mode, such as RGB;16B, or a PPM's highest value.
    arguments = (tile.args for tile in getattr(image, "tile", ()))
    return any(";16" in str(own) or own == ("RGB", 2**16 - 1) for own in arguments)
