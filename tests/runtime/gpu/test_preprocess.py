"""The preprocessing kernel against its CPU twin."""

from contextlib import closing, contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from tests.rigs.kernel_cases import LAYOUTS, on_one_gpu, random_frame
from tests.rigs.warping import random_warp
from yolo_edge.images.frames import Frame
from yolo_edge.model.description import WARP_STRIPS, InputSpec, Warp
from yolo_edge.runtime.preprocess import preprocess
from yolo_edge.support.errors import YoloEdgeError

pytestmark = pytest.mark.usefixtures("machine")


@contextmanager
def kernel_for(spec, max_batch=1, dtype=np.float32):
    import pycuda.driver as cuda

    from yolo_edge.runtime.gpu.device import Gpu
    from yolo_edge.runtime.gpu.launcher import Launcher
    from yolo_edge.runtime.gpu.network import DeviceArray
    from yolo_edge.runtime.gpu.stages import Preprocessor
    from yolo_edge.runtime.gpu.staging import Staging

    def run(frames):
        staging.publish(staging.copy(frames))
        stage.enqueue(len(frames))
        result = np.empty(images.shape, dtype)
        cuda.memcpy_dtoh_async(result, images.address, gpu.stream)
        gpu.stream.synchronize()
        return result

    with closing(Gpu()) as gpu, gpu.current:
        staging = Staging(gpu, spec, max_batch)
        images = DeviceArray.zeros(gpu, (max_batch, 3, spec.height, spec.width), dtype)
        stage = Preprocessor(Launcher(gpu), staging, spec, images)
        yield run


def check(spec, *batches):
    with kernel_for(spec, max(map(len, batches))) as run:
        for frames in batches:
            for frame, image in zip(frames, run(frames), strict=False):
                expected = np.empty_like(image)
                levels = allowed_levels(frame, preprocess(frame, spec, expected))
                np.testing.assert_allclose(image, expected, 0, levels * spec.scale * 1.001)


def allowed_levels(frame, place):
    """Bit for bit, but where OpenCV itself rounds another way, in halving two channels."""
    halved = frame.planes[-1].shape == (2 * place.height, 2 * place.width, 2)
    return 4 if halved and not place.mesh else 0


frames = st.builds(
    random_frame,
    width=st.integers(1, 700),
    height=st.integers(1, 150),
    layout=st.sampled_from(LAYOUTS),
    padding=st.sampled_from((0, 0, 1, 61)),
    matrix=st.sampled_from(("bt601", "bt709")),
    full_range=st.booleans(),
)
specs = st.builds(
    InputSpec,
    width=st.integers(1, 300),
    height=st.integers(1, 40),
    resize=st.sampled_from(("stretch", "letterbox")),
    align=st.sampled_from(("centre", "top-left")),
    color=st.sampled_from(("rgb", "bgr")),
    scale=st.sampled_from((1 / 255, 1.0)),
    pad=st.integers(0, 255),
)


@on_one_gpu
@given(specs, st.lists(st.lists(frames, min_size=1, max_size=3), min_size=1, max_size=3))
def test_any_mix_of_sizes_layouts_and_pitches(spec, batches):
    check(spec, *batches)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "size", [(1920, 1080), (3840, 2160), (640, 360), (320, 180), (1280, 720), (1081, 1921)]
)
def test_camera_sizes(size, layout):
    check(InputSpec(320, 192, "letterbox"), [random_frame(*size, layout, matrix="bt709")])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_turned_and_cropped_frames(layout):
    stored = random_frame(331, 250, layout, padding=5)
    turned = [stored.turned(turns) for turns in range(4)]
    cropped = [frame.cropped(18, 64, 211, 128) for frame in turned]
    check(InputSpec(40, 12, "letterbox"), turned, cropped)
    check(InputSpec(7, 270), cropped)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("scale", [1 / 255, 1.0])
def test_an_fp16_input_is_the_float_one_rounded(layout, scale):
    spec = InputSpec(33, 20, "letterbox", scale=scale)
    frames = [random_frame(90, 31, layout), random_frame(40, 70, layout).turned(1)]
    with kernel_for(spec, 2) as run:
        expected = run(frames).astype(np.float16)
    with kernel_for(spec, 2, np.float16) as run:
        np.testing.assert_array_equal(run(frames), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_far_wider_than_shared_memory(layout):
    check(InputSpec(9, 2), [random_frame(50_001, 3, layout)], [random_frame(3, 50_001, layout)])


def test_a_batch_large_enough_to_be_copied_by_several_threads():
    frames = [random_frame(18_000, 72, LAYOUTS[seed % 4], seed) for seed in range(5)]
    check(InputSpec(32, 36), frames, frames[::-1])


def test_views_of_any_strides():
    image = random_frame(90, 70).planes[0]
    views = (image[::-1, ::-1, ::-1], image[5:61:2, 7:80:3], np.asfortranarray(image))
    check(InputSpec(32, 8), [Frame((view,)) for view in views])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("height", [41, 50, 300])
def test_only_the_rows_needed_are_taken_from_padded_planes(layout, height):
    frames = [random_frame(384, height, layout, seed, padding=64) for seed in range(2)]
    check(InputSpec(40, 10), *([frame] for frame in frames))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("padding", [0, 5])
def test_rows_that_weigh_nothing_are_left_out_whatever_lay_in_their_place(layout, padding):
    """90 rows to 10 is an odd whole factor, and so is 30 to 10. A frame of 100 fills the slot."""
    frames = [random_frame(96, height, layout, height, padding) for height in (100, 90, 60, 30)]
    check(InputSpec(40, 10), *([frame] for frame in frames))


@on_one_gpu
@given(specs, frames, st.integers(0, 3), st.integers(0, 99), frames)
def test_any_warp_beside_a_plain_frame(spec, stored, turns, seed, other):
    frame = stored.turned(turns)
    warp = random_warp(frame.width / frame.height, seed)
    # Each slot goes back to a format that it has had, after another has overwritten its memory.
    check(structs.replace(spec, warp=warp), [frame, other], [other, frame], [frame, other])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("padding", [0, 5, 128])
def test_a_warp_picks_its_own_rows_of_a_cameras_frames(layout, padding):
    """1080 rows to 24 is an odd whole factor, at which an even resize reads other rows."""
    wide, tall = (random_frame(*size, layout, 0, padding) for size in ((1920, 1080), (1080, 1920)))
    frames = [wide, tall.turned(1), wide.turned(2), tall.turned(3), tall]
    check(InputSpec(288, 24, "letterbox", warp=random_warp(16 / 9)), frames)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("steep_strip", [0, 7, 15])
@pytest.mark.parametrize("width", [9, 300])
def test_a_warp_with_nearly_all_of_the_frame_in_one_strip(layout, steep_strip, width):
    """The other strips are as narrow as a warp may have them."""
    ends = np.cumsum(np.where(np.arange(WARP_STRIPS) == steep_strip, 241, 1))
    edges = (0.0, *(ends / ends[-1]).tolist())
    spec = InputSpec(width, 3, warp=Warp(1000, edges, edges))
    check(spec, [random_frame(9000, 9, layout), random_frame(9000, 9, layout).turned(2)])


def test_more_formats_than_are_remembered():
    check(InputSpec(4, 2), *([random_frame(9 + index % 70, 7, seed=index)] for index in range(150)))


@pytest.mark.parametrize("planes", [[(8, 8)], [(8, 8), (4, 4)], [(8, 8), (0, 4, 2)]])
def test_a_malformed_frame_is_refused(planes):
    frame = Frame(tuple(np.zeros(shape, np.uint8) for shape in planes), "nv12")
    with kernel_for(InputSpec(8, 8)) as run, pytest.raises(YoloEdgeError, match="nv12 frame"):
        run([frame])
