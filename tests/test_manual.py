import inspect
import re
import shlex
from pathlib import Path

import pytest
import tifffile

from napari_bnn_denoise import run, samples
from napari_bnn_denoise.command.main import main, make_parser
from napari_bnn_denoise.settings import PRESETS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: found
    for page in PAGES
    if (found := re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, tmp_path, monkeypatch, short_presets):
    monkeypatch.chdir(tmp_path)
    movie = samples.record(samples.draw_cells(48, 5))
    Path("raw").mkdir()
    for name, image in {"cells": movie[0], "movie": movie, "raw/control": movie[1], "raw/treated": movie[2]}.items():
        tifffile.imwrite(f"{name}.tif", image)
    scope = {}
    for language, code in EXAMPLES[page]:
        if language == "python":
            exec(code, scope)
        else:
            assert [main(shlex.split(line)[1:]) for line in code.splitlines()] == [0] * len(code.splitlines())


def test_the_reference_matches_the_code():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    options = set(re.findall(r"--[a-z-]+", make_parser().format_help())) - {"--help", "--version"}
    assert [name for name in (*inspect.signature(run).parameters, *options) if f"`{name}`" not in reference] == []
    for name, preset in PRESETS.items():
        assert re.search(rf"`{name}` \|.*\| {preset.steps:,} \| {preset.samples} \|", reference)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
