"""The table of layers in docs/architecture.md is true."""

import re

from processes import ROOT


def depths():
    """Of each folder of src, from the top."""
    table = (ROOT / "docs" / "architecture.md").read_text().partition("## Layers")[2].partition("\n## ")[0]
    rows = [line.split("|")[1] for line in table.splitlines() if line.startswith("| `")]
    return {folder: depth for depth, row in enumerate(rows) for folder in re.findall(r"`src/(\w+)`", row)}


def included_folders(path):
    return set(re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)) - {"treadle"}


def test_no_layer_includes_one_above_it():
    depth = depths()
    assert depth.keys() == {folder.name for folder in (ROOT / "src").iterdir() if folder.is_dir()}
    upward = [
        f"{path.relative_to(ROOT)} includes {other}"
        for folder in depth
        for path in (ROOT / "src" / folder).rglob("*.[ch]pp")
        for other in included_folders(path) & depth.keys()
        if depth[other] < depth[folder]
    ]
    assert upward == []


def test_public_headers_include_no_private_one():
    assert [path.name for path in (ROOT / "include").rglob("*.h*") if included_folders(path) & depths().keys()] == []
