"""Seeded warps, and models that have one."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from yolo_edge.model.description import WARP_STRIPS, Warp


def random_warp(aspect=16 / 9, seed=0):
    """Its widest strip is up to three times its narrowest."""
    ends = np.random.default_rng(seed).uniform(1, 3, (2, WARP_STRIPS)).cumsum(1)
    return Warp(aspect, *((0.0, *(axis / axis[-1]).tolist()) for axis in ends))


def with_warp(model, warp):
    spec = structs.replace(model.description.input, warp=warp)
    return replace(model, description=structs.replace(model.description, input=spec))
