"""The guides' code works, and the docs' links lead somewhere."""

import re
import runpy
import textwrap
from pathlib import Path

import pytest
import torch
from markdown_it import MarkdownIt

import steppe

ROOT = Path(__file__).resolve().parents[2]
GUIDES = ROOT / "docs" / "guides"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks_of(page, language):
    blocks = [t.content for t in tokens_of(page) if t.type == "fence" and t.info == language]
    assert blocks
    return blocks


def run_python_of(page, folder):
    """As a file, so that an error or a warning can show its line."""
    script = folder / "program.py"
    script.write_text("\n".join(blocks_of(page, "python")))
    return runpy.run_path(str(script))


def test_the_readme_takes_a_step(tmp_path):
    names = run_python_of(ROOT / "README.md", tmp_path)
    assert len(names["optimizer"].state) == len(list(names["model"].parameters()))


@pytest.mark.filterwarnings("error:compile")
def test_the_python_guide_trains_and_saves_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_python_of(GUIDES / "python.md", tmp_path)
    assert names["accuracy"] > 0.95
    assert re.search(r"[1-9]\d* replays, 0 eager calls", names["train_step"].explain())
    assert names["restored"](names["images"]).equal(names["model"](names["images"]))
    assert list(torch.load("digits.pt")) == list(names["model"].state_dict())


@pytest.mark.filterwarnings("error:nuts")
def test_the_sampling_guide_recovers_its_regression(tmp_path):
    """Up to the section on Pyro, which is not installed here."""
    page = tmp_path / "nuts.md"
    page.write_text(re.split("^## .*Pyro", (GUIDES / "nuts.md").read_text(), flags=re.M)[0])
    try:
        summary = run_python_of(page, tmp_path)["summary"]
    finally:
        steppe.set_default_dtype(steppe.float32)
    for name, truth in {"offset": 1, "slopes[0]": 2, "slopes[1]": -1, "scale": 0.5}.items():
        assert abs(summary[name]["mean"] - truth) < 3 * summary[name]["sd"] < 0.2


@pytest.mark.parametrize(
    ("language", "name"), [("cpp", "train_cnn.cpp"), ("cmake", "CMakeLists.txt")]
)
def test_the_cpp_guide_quotes_the_example(language, name):
    """.ci/run builds the example against an installed steppe, and runs it."""
    source = (ROOT / "examples" / "cpp" / name).read_text()
    for block in blocks_of(GUIDES / "cpp.md", language):
        assert block in source or textwrap.indent(block, "  ") in source


def anchors_of(page):
    """As GitHub derives them from the headings."""
    tokens = tokens_of(page)
    titles = [tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links_of(page):
    """The file and the anchor of each relative link or image."""
    for token in tokens_of(page):
        for child in token.children or []:
            link = child.attrs.get("href") or child.attrs.get("src")
            if link and "://" not in link:
                path, _, anchor = link.partition("#")
                yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    broken = [
        (target, anchor)
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_links_every_page():
    readme, *others = PAGES
    assert set(others) - {target for target, _ in links_of(readme)} == set()
