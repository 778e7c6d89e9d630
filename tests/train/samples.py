"""Small networks and hand-made targets."""

import torch

from yolo_edge.darknet.architectures import architecture_cfg
from yolo_edge.darknet.cfg import parse_cfg
from yolo_edge.darknet.model import describe
from yolo_edge.train.assignment import Targets
from yolo_edge.train.coding import AnchorGrid


def convolution(filters, stride):
    shape = f"filters={filters}\nsize=3\nstride={stride}\npad=1"
    return f"[convolutional]\nbatch_normalize=1\n{shape}\nactivation=leaky\n"


# Small enough to learn the drawn shapes in seconds.
SMALL_CFG = (
    "[net]\nwidth=160\nheight=96\n"
    + "".join(convolution(*layer) for layer in ((16, 2), (32, 2), (32, 2), (32, 1), (32, 1)))
    + "[convolutional]\nfilters=7\nactivation=linear\n[yolo]\nanchors=20,20\nclasses=2\n"
)


def yolov3_grid(size=416, centre_gain=1, first_anchor="10,13"):
    cfg = architecture_cfg("yolov3").replace("anchors=10,13", f"anchors={first_anchor}")
    graph = parse_cfg(cfg.replace("[yolo]", f"[yolo]\nscale_x_y={centre_gain}"), size=(size, size))
    return AnchorGrid(describe(graph, ()), torch.device("cpu"))


def box(x, y, width, height):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def targets(boxes, class_ids=None, image=None, regions=()):
    def numbers(values):
        return torch.tensor(values or [0] * len(boxes), dtype=torch.long)

    def rows(values):
        return torch.tensor(values, dtype=torch.float32).view(-1, 4)

    in_first = torch.zeros(len(regions), dtype=torch.long)
    return Targets(rows(boxes), numbers(class_ids), numbers(image), rows(regions), in_first)
