"""The docs' lists of what exists, what is missing and what is new stay true."""

import functools
import re
import runpy
from pathlib import Path

import torch

import steppe

LISTER = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "list_api.py"))
PAGE = LISTER["PAGE"].with_name("compatibility.md").read_text()


def names_under(heading):
    text = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    names = re.findall(r"`([\w.]+)`", text)
    assert names
    return names


def has(library, path):
    missing = object()
    found = functools.reduce(lambda at, name: getattr(at, name, missing), path.split("."), library)
    return found is not missing


def test_the_list_of_names_is_current():
    assert LISTER["current_page"]() == LISTER["PAGE"].read_text(), "run scripts/list_api.py"


def test_what_is_called_missing_is_missing():
    names = names_under("What is missing")
    assert [name for name in names if has(steppe, name) or not has(torch, name)] == []


def test_every_name_that_pytorch_lacks_is_declared():
    paths = [
        f"{space}.{name}".lstrip(".")
        for space in LISTER["NAMESPACES"]
        if not space or has(torch, space)
        for name in LISTER["public_names"](space)
    ]
    ours_alone = {path for path in paths if not has(torch, path)}
    declared = set(names_under("Beyond PyTorch"))
    assert ours_alone - declared == set()
    assert [name for name in declared if not has(steppe, name)] == []


def test_each_layer_is_in_the_module_that_pytorch_has_it_in():
    """Programs import layers by these paths, and saved models name them."""
    layers = [name for name in LISTER["public_names"]("nn") if name[0].isupper()]
    homes = [
        {name: getattr(t.nn, name).__module__.partition(".")[2] for name in layers}
        for t in (steppe, torch)
    ]
    assert homes[0] == homes[1]
    assert all(
        hasattr(steppe.nn.modules, name)
        for name in layers
        if not name.endswith(("Buffer", "Parameter", "DataParallel"))
    )
