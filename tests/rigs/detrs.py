"""Tiny detection transformers with each exporter's ending, written by PyTorch's own exporter."""

import re
import warnings

import onnx
import torch
from onnx import helper
from torch import nn
from torch.nn import functional

WIDTH, HEIGHT, QUERIES = 96, 64, 12
MEAN = torch.tensor((0.485, 0.456, 0.406))[:, None, None]
DEVIATION = torch.tensor((0.229, 0.224, 0.225))[:, None, None]
_DEPTH, _HEADS, _POINTS = 16, 2, 3


class TinyDetr(nn.Module):
    """`body` is "convolutions", "patches" (a vision transformer), "deformable" or "plain".

    The first two choose their queries and then sample. "deformable" samples before it chooses,
    and "plain" only attends.
    """

    def __init__(self, body, logits):
        super().__init__()
        self.body = body
        self.stem = nn.Sequential(
            nn.Conv2d(3, _DEPTH, 3, 2, 1), nn.ReLU(), nn.Conv2d(_DEPTH, _DEPTH, 4, 4), nn.GELU()
        )
        self.patches, self.token = (
            nn.Conv2d(3, _DEPTH, 8, 8),
            nn.Parameter(torch.zeros(1, 1, _DEPTH)),
        )
        self.encoder, self.decoder = (nn.MultiheadAttention(_DEPTH, _HEADS) for _ in range(2))
        self.norm, self.queries = (
            nn.LayerNorm(_DEPTH),
            nn.Parameter(torch.randn(QUERIES, 1, _DEPTH)),
        )
        self.offsets = nn.Linear(_DEPTH, _HEADS * _POINTS * 2)
        self.rank, self.classes, self.boxes = (nn.Linear(_DEPTH, n) for n in (2, logits, 4))
        self.classes.weight.data *= 4
        self.classes.bias.data -= 1
        # As in RT-DETR, infinite anchors mark the positions that are too near the edge.
        anchors = torch.randn(1, WIDTH * HEIGHT // 64, 4)
        anchors[:, 0] = torch.inf
        self.register_buffer("anchors", anchors)

    def forward(self, images):
        grid = self.patches(images) if self.body == "patches" else self.stem(images)
        tokens = grid.flatten(2).permute(2, 0, 1)
        if self.body == "patches":
            tokens = torch.cat((self.token.expand(-1, images.shape[0], -1), tokens))
        tokens = self.norm(tokens + self.encoder(tokens, tokens, tokens)[0])
        if self.body == "plain":
            queries = self.queries.expand(-1, images.shape[0], -1)
            found = self.norm(self.decoder(20 * queries, tokens, tokens)[0]).transpose(0, 1)
            return self.classes(found), self.boxes(found).sigmoid()
        memory = tokens[-self.anchors.shape[1] :].transpose(0, 1)
        if self.body == "deformable":
            memory = memory + self.sample(grid, memory, self.anchors.sigmoid())
        chosen = self.rank(memory).max(-1).values.topk(QUERIES)[1][..., None]
        places = (self.boxes(memory) + self.anchors).gather(1, chosen.repeat(1, 1, 4)).sigmoid()
        if self.body == "patches":
            found = memory.gather(1, chosen.repeat(1, 1, _DEPTH))
        else:  # Ultralytics' way, which exports as a Gather from all images' rows.
            found = memory[torch.arange(images.shape[0])[:, None], chosen[..., 0]]
        found = found + self.sample(grid, found, places)
        found = found * (found.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
        return self.classes(found), (self.boxes(found) + 2 * places - 1).sigmoid()

    def sample(self, grid, queries, places):
        batch, count = queries.shape[:2]
        offsets = self.offsets(queries).view(batch, count, _HEADS, _POINTS, 2)
        points = 2 * (places[:, :, None, None, :2] + offsets / 8) - 1
        values = grid.reshape(batch * _HEADS, -1, *grid.shape[2:])
        samples = functional.grid_sample(
            values, points.transpose(1, 2).flatten(0, 1), align_corners=False
        )
        return samples.sum(-1).view(batch, _DEPTH, count).transpose(1, 2)


def corners(boxes):
    x, y, width, height = boxes.unbind(-1)
    return torch.stack((x - width / 2, y - height / 2, x + width / 2, y + height / 2), -1)


def _top(logits, boxes):
    scores, pairs = logits.sigmoid().flatten(1).topk(QUERIES)
    query = pairs // logits.shape[2]
    return (
        pairs - query * logits.shape[2],
        boxes.gather(1, query[..., None].repeat(1, 1, 4)),
        scores,
    )


def _with_sizes(logits, boxes, sizes):
    return _top(logits, corners(boxes) * sizes.repeat(1, 2)[:, None])


def _table(ids, boxes, scores):
    return torch.cat((boxes, scores[..., None], ids[..., None].float()), 2)


def _deepstream(logits, boxes):
    scores, ids = logits.sigmoid().max(-1)
    return _table(ids, corners(boxes) * torch.tensor((WIDTH, HEIGHT) * 2), scores)


_TRIPLE = "labels boxes scores"
# The names of each ending's inputs and outputs, and how it makes those from logits and boxes.
ENDINGS = {
    "sizes": ("images orig_target_sizes", _TRIPLE, _with_sizes),
    "height first": (
        "images orig_target_sizes",
        _TRIPLE,
        lambda x, b, s: _with_sizes(x, b, s.flip(1)),
    ),
    "rf-detr": ("input", "dets labels", lambda x, b: (b, x)),
    "hugging face": ("pixel_values", "logits pred_boxes", lambda x, b: (x, b)),
    "ultralytics": ("images", "output0", lambda x, b: _table(*_top(x, b))),
    "older ultralytics": ("images", "output0", lambda x, b: torch.cat((b, x.sigmoid()), 2)),
    "deepstream": ("input", "output", _deepstream),
    "probabilities": ("images", "scores pred_boxes", lambda x, b: (x.softmax(-1)[..., :-1], b)),
    "raw corners": ("images", "logits pred_boxes", lambda x, b: (x, corners(b))),
    "raw pixels": ("images", "logits pred_boxes", lambda x, b: (x, b * WIDTH)),
    "squared scores": ("images", "output0", lambda x, b: torch.cat((b, x.sigmoid() ** 2), 2)),
    "masks": ("input", "dets labels masks", lambda x, b: (b, x, x[..., None])),
    # It works across the first axis in a way that has no rule.
    "running sum": ("images", "logits pred_boxes", lambda x, b: (x.cumsum(0), b)),
}


class _Ended(nn.Module):
    def __init__(self, network, ending):
        super().__init__()
        self.network, self.ending = network, ending

    def forward(self, images, *others):
        return self.ending(*self.network(images), *others)


def _export(model, examples, path, inputs, outputs, axes, opset=17):
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.eval(),
            examples,
            path,
            input_names=inputs,
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=opset,
            dynamo=False,
        )


def write(
    path,
    ending="sizes",
    body="convolutions",
    *,
    logits=3,
    background=False,
    encoder_gain=1,
    batch=None,
    opset=17,
    **metadata,
):
    """Gives the network without its ending. With no `batch`, the batch axis is free."""
    torch.manual_seed(0)
    network = TinyDetr(body, logits).eval()
    network.encoder.out_proj.weight.data *= encoder_gain
    if background:
        network.classes.weight.data[-1] = 0
        network.classes.weight.data /= 4
        network.classes.bias.data[-1] = 3
    inputs, outputs, finish = ENDINGS[ending]
    inputs, count = inputs.split(), batch or 2
    examples = (torch.rand(count, 3, HEIGHT, WIDTH), torch.tensor([[WIDTH, HEIGHT]] * count))
    axes = None if batch else {name: {0: "N"} for name in inputs}
    _export(
        _Ended(network, finish), examples[: len(inputs)], path, inputs, outputs.split(), axes, opset
    )
    proto = onnx.load(path)
    helper.set_model_props(proto, {key: str(value) for key, value in metadata.items()})
    onnx.save(proto, path)
    return network


def write_facebook_detr(path):
    """Exports facebook/detr-resnet-50 as Optimum does, and gives the model and its processor.

    Its backbone is loaded into Transformers' own ResNet, which spares installing timm.
    """
    import transformers

    name = "facebook/detr-resnet-50"
    config = transformers.DetrConfig.from_pretrained(name)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
    renamed = {"conv1": "embedder.embedder.convolution", "bn1": "embedder.embedder.normalization"}
    for stage in range(4):
        old, new = rf"layer{stage + 1}\.(\d+)\.", rf"encoder.stages.{stage}.layers.\1."
        for index, (short, kind) in enumerate((("conv", "convolution"), ("bn", "normalization"))):
            renamed[rf"{old}downsample\.{index}"] = f"{new}shortcut.{kind}"
            renamed |= {f"{old}{short}{n + 1}": f"{new}layer.{n}.{kind}" for n in range(3)}
    keys = {re.escape("conv_encoder.model.") + old: f"model.{new}" for old, new in renamed.items()}
    model, loading = transformers.DetrForObjectDetection.from_pretrained(
        name, config=config, key_mapping=keys, output_loading_info=True
    )
    assert not loading["missing_keys"]

    class Raw(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, pixels, mask):
            found = self.model(pixels, mask)
            return found.logits, found.pred_boxes

    axes = {"pixel_values": dict(enumerate(("batch", "channels", "height", "width")))}
    axes["pixel_mask"] = {0: "batch"}
    examples = (torch.rand(2, 3, 64, 64), torch.ones(2, 64, 64, dtype=torch.long))
    _export(Raw(), examples, path, list(axes), ["logits", "pred_boxes"], axes)
    return model, transformers.DetrImageProcessorPil.from_pretrained(name)
