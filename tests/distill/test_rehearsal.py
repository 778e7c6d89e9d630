import numpy as np
import pytest
import torch
from msgspec import structs

from tests.distill import squares
from yolo_edge.distill.rehearsal import departure, random_views
from yolo_edge.images.files import SAMPLE_PHOTOGRAPH, read_image
from yolo_edge.model.description import InputSpec
from yolo_edge.train.coding import AnchorGrid

DESCRIPTION = squares.untrained_start().model.description


@pytest.mark.parametrize("size", [(480, 128), (32, 224)])
def test_views_fill_the_input_and_differ(size):
    photograph, spec = read_image(SAMPLE_PHOTOGRAPH), InputSpec(*size)
    one, other = (random_views(photograph, spec, np.random.default_rng(n)) for n in (0, 1))
    assert one.shape == (size[1], size[0], 3)
    assert np.abs(one.astype(int) - other).mean() > 10


@pytest.mark.parametrize("objectness", [True, False])
def test_it_leads_boxes_and_scores_back_to_the_starts(objectness):
    description = structs.replace(DESCRIPTION, objectness=objectness)
    grid, seeded = AnchorGrid(description, torch.device("cpu")), torch.Generator().manual_seed(0)
    remembered, noise = torch.randn(2, 1, len(grid), description.anchor_channels, generator=seeded)
    logits = (remembered + 0.3 * noise).requires_grad_()
    optimiser = torch.optim.Adam([logits], 0.01)
    for _ in range(200):
        optimiser.zero_grad()
        departure(grid, logits, remembered).backward()
        optimiser.step()
    assert (logits - remembered).abs().flatten(0, 1).median(0).values.max() < 0.03
