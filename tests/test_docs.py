"""Every command, Python example and link in the manual. New ones are found by themselves.

Examples run on tiny stand-in files, with a video in place of each camera and stream.
"""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click
import msgspec
import pytest

from tests import manual
from tests.rigs.environment import ROOT, require
from yolo_edge.cli.main import main
from yolo_edge.streams.config import read_config

# These take minutes, a GPU or a server, and are only parsed. So is doctor, which has its own tests.
NOT_RUN = {
    "train",
    "pretrain",
    "demo",
    "distill",
    "doctor",
    "--dla",
    "tensorrt",
    "torch",
    "--mqtt",
    "--serve",
    "--webhook",
}
# The steps of this page build on each other, and tests/distill/test_page.py runs them in order.
PAGES_TO_RUN = [page for page in manual.PAGES if page.name != "distill.md"]
# Added to a command to shorten it. The last value of an option wins.
BRIEFLY = {"bench": ["--seconds", "0.05", "--streams", "1"]}

each_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)


def commands(*, whole):
    """A whole one stands in a block, and has no PLACEHOLDER or [optional part]."""
    found = {}
    for page in PAGES_TO_RUN if whole else manual.PAGES:
        for line, in_block in manual.shell_lines(page):
            if arguments := manual.our_arguments(line):
                sketch = any(re.match(r"\[|[A-Z_]+(/|$)", word) for word in arguments)
                if whole == (in_block and not sketch):
                    name = f"{page.name}: {' '.join(arguments)}"
                    found.setdefault(tuple(arguments), pytest.param(arguments, id=name))
    return list(found.values())


def subcommand(arguments):
    command, rest = main, list(arguments)
    while isinstance(command, click.Group) and rest and not rest[0].startswith("-"):
        command = command.get_command(click.Context(command), name := rest.pop(0))
        assert command, f"there is no command {name}"
    return command, rest


@pytest.mark.parametrize("arguments", commands(whole=True))
def test_a_command_runs(arguments, tmp_path, monkeypatch):
    arguments = [
        Path(word).name if word.startswith(("/", "~", "..")) else word for word in arguments
    ]
    manual.furnish(tmp_path, arguments)
    if NOT_RUN & set(arguments):
        monkeypatch.chdir(tmp_path)
        command, rest = subcommand(arguments)
        assert not command.make_context("yolo-edge", rest).args
    else:
        brief = [*arguments, *BRIEFLY.get(arguments[0], ())]
        status, output = manual.run_in(tmp_path, manual.run_command, brief)
        assert status == 0, output


@pytest.mark.parametrize("arguments", commands(whole=False))
def test_a_sketch_of_a_command_has_real_options(arguments):
    command, rest = subcommand(arguments)
    options = command.get_params(click.Context(command))
    known = {"-h", *(name for option in options for name in option.opts + option.secondary_opts)}
    assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(rest))) <= known


@pytest.mark.parametrize(
    "page", [p for p in PAGES_TO_RUN if any(manual.blocks(p, "python"))], ids=lambda page: page.name
)
def test_python_examples_run_in_their_order(page, tmp_path):
    code = "\n".join(manual.blocks(page, "python"))
    for package in re.findall(r"(?m)^(?:import|from) (\w+)", code):
        require(find_spec(package), f"{package}, which belongs in the dependency group dev")
    manual.furnish(tmp_path, manual.strings_in(code))
    status, output = manual.run_in(tmp_path, manual.run_python, code)
    assert status == 0, output


@each_page
def test_other_commands_name_what_exists(page):
    text = "\n".join(line for line, _ in manual.shell_lines(page))
    files = re.findall(
        r"(?<![\w/])(?:\.ci|benchmarks|deploy|scripts|tests)/[\w./-]+(?![\w*])", text
    )
    assert all(map(find_spec, re.findall(r"-m (benchmarks[\w.]+)", text)))
    assert not [file for file in files if not (ROOT / file).exists()]
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"(?m)^make ([\w-]+)", text)) <= set(targets)
    project = msgspec.toml.decode((ROOT / "pyproject.toml").read_text())["project"]
    extras = ",".join(re.findall(r"\.\[([\w,]+)\]", text)).split(",")
    assert set(extras) <= {"", *project["optional-dependencies"]}


@each_page
def test_config_files_and_json_are_valid(page, tmp_path):
    for text in manual.blocks(page, "toml"):
        (tmp_path / "run.toml").write_text(text)
        assert read_config(tmp_path / "run.toml").sources
    assert all(json.loads(text) for text in manual.blocks(page, "json"))


def anchors(page):
    """As GitHub spells them."""
    tokens = [token for token, _ in manual.tokens(page)]
    titles = [
        tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for token, line in manual.tokens(page):
        link = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "")
        target = page.parent / unquote(link.path) if link.path else page
        if link.scheme:
            continue
        if not target.exists() or (link.fragment and link.fragment not in anchors(target)):
            broken.append(f"line {line}: {link.geturl()}")
    assert not broken


@pytest.mark.parametrize(
    ("index", "pages"),
    [("README.md", "docs/*.md"), ("docs/evidence/README.md", "docs/evidence/*.md")],
)
def test_a_readme_leads_to_every_page(index, pages):
    index = ROOT / index
    linked = {index.parent / token.attrs.get("href", "") for token, _ in manual.tokens(index)}
    assert set(ROOT.glob(pages)) - {index} <= linked
