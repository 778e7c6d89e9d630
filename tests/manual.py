"""The manual's examples: finding them, giving them stand-in files, and running them."""

import ast
import multiprocessing
import os
import re
import shlex
import sys
from dataclasses import replace
from itertools import count, pairwise, takewhile
from pathlib import Path
from types import SimpleNamespace

import cv2
from markdown_it import MarkdownIt
from msgspec import structs

from tests.rigs.environment import ROOT
from tests.rigs.networks import cfg, conv, head, random_model
from tests.rigs.streams import make_clip
from tests.streams.doubles import result
from yolo_edge.calibration import pictures
from yolo_edge.cli.main import main
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.demo import scenes
from yolo_edge.loading.checkpoint import BEST_FILE, Checkpoint
from yolo_edge.loading.published import PUBLISHED
from yolo_edge.sources import Reader

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
NAMES = ("person", "car", "bicycle", "dog")
_OUTPUT_OPTIONS = (
    "-o",
    "--output",
    "--save",
    "--jsonl",
    "--plot",
    "--report",
    "--events",
    "--counts",
    "--clips",
    "--record",
    "--store",
    "--collect",
)


def tokens(page):
    """Every block and inline token, each with its line."""
    for block in MarkdownIt().enable("table").parse(page.read_text()):
        for token in (block, *(block.children or ())):
            yield token, block.map[0] + 1 if block.map else 0


def blocks(page, *languages):
    """An indented block's language is ""."""
    for token, _ in tokens(page):
        if token.type in ("fence", "code_block") and token.info.strip() in languages:
            yield token.content


def shell_lines(page):
    """(text, whether it is a line of a block rather than code within a sentence)."""
    for block in blocks(page, "", "sh", "bash"):
        for line in block.replace("\\\n", " ").splitlines():
            yield from (
                (part, True) for part in re.split(r" && |; ", re.sub(r"(^| )#.*", "", line))
            )
    yield from ((token.content, False) for token, _ in tokens(page) if token.type == "code_inline")


def our_arguments(line):
    """The words after `yolo-edge`, or None if the line runs something else."""
    start = r"\s*(?:\w+=\S* +)*(?:(?:\S*/bin/)?yolo-edge|.* -m yolo_edge) +(.*)"
    if not (match := re.fullmatch(start, line)):
        return None
    return list(takewhile(lambda word: word not in (">", "|", "&", "2>"), shlex.split(match[1])))


def strings_in(code):
    """As the words of a command: a keyword's value follows the option of that name."""
    nodes = list(ast.walk(ast.parse(code)))
    options = {node.value: f"--{node.arg}" for node in nodes if isinstance(node, ast.keyword)}
    strings = (n for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    return [word for node in strings for word in (options.get(node, ""), node.value)]


def furnish(folder, words):
    """Makes what the words name, judging by their spelling and by the word before."""
    assert not any(word.startswith(("/", "~", "..")) for word in words), "use a relative path"
    for before, word in pairwise(["", "runs/train", *words]):
        if before not in _OUTPUT_OPTIONS and re.fullmatch(r"\w[\w./*-]*", word):
            _make(folder, word.replace("*", "a"), before)


def _make(folder, word, before):
    path = folder / word
    model = random_model(cfg(conv(16, 3, stride=4), conv(16, 3, stride=2), head(len(NAMES))))
    model = replace(model, description=structs.replace(model.description, names=NAMES))
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if before in ("--data", "check", "show", "anchors") or word.endswith("-set"):
        scenes.write_set(path, 20)
        (path / "classes.txt").write_text("\n".join(NAMES))
    elif path.suffix in (".weights", ".cfg", ".names") or ".conv." in word:
        path.write_bytes(model.weights.to_bytes(model.graph))
        path.with_suffix(".cfg").write_text(model.cfg)
        path.with_suffix(".names").write_text("\n".join(NAMES))
    elif path.suffix == ".onnx":
        write_onnx(model).save(path)
    elif path.suffix == ".mp4":
        make_clip(path, seconds=2)
    elif path.suffix in (".jpg", ".png"):
        cv2.imwrite(str(path), next(scenes.clip(1)))
    elif path.suffix == ".jsonl":
        path.write_text("".join(f"{result(index).to_json()}\n" for index in range(5)))
    elif path.suffix == ".toml":
        path.write_text("[[source]]\nlocation = 0")
    elif word.startswith("runs/") and "train" in word:
        scenes.write_set(images := path / "set", 20)
        Checkpoint(model, tuple((images / "images").iterdir())).save(path / BEST_FILE)
    elif word.startswith("runs/") or word in PUBLISHED:
        _make(folder, f"{word}/model.onnx", "")
    elif word == "frames":
        (path / "images").mkdir(parents=True)
        _make(path, "images/a.jpg", "")
    elif before in ("--calib", "--source"):
        scenes.write_set(path, 20)


def run_command(arguments):
    main(arguments, "yolo-edge")


def run_python(code):
    exec(code, {"__name__": "__main__"})


def run_in(folder, example, argument):
    """Calls `example(argument)` in a process of its own. Gives its exit status and its output."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        ["yolo_edge.export.pipeline", "yolo_edge.streams.runner", "pytest"]
    )
    child = processes.Process(target=_child, args=(folder, dict(os.environ), example, argument))
    child.start()
    child.join(180)
    child.kill()
    return child.exitcode, (folder / "output.log").read_text()


def _child(folder, environment, example, argument):
    os.chdir(folder)
    os.environ.update(environment, DISPLAY="")
    with Path("output.log").open("w") as log:
        os.dup2(log.fileno(), sys.__stdout__.fileno())
        os.dup2(log.fileno(), sys.__stderr__.fileno())
    check_source = Reader.__init__

    def with_a_video_for_a_camera(reader, source, **more):
        if re.match(r"\d+$|\w+:|/dev/|\$", str(source.location)):
            _make(folder, "camera.mp4", "")
            source = source.changed(location="camera.mp4")
        check_source(reader, source, **more)

    Reader.__init__ = with_a_video_for_a_camera
    # Calibration samples a camera by the clock, and a video comes all at once.
    pictures.time = SimpleNamespace(monotonic=count().__next__)
    example(argument)
