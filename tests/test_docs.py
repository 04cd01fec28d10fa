import re
import tomllib
from pathlib import Path

from moc_gui.params import Params

REPOSITORY_ROOT = Path(__file__).parents[1]


def test_docs_list_exactly_the_declared_parameters():
    documented_names = re.findall(
        r"(?<=\| )`(\w+)`(?= \|)", (REPOSITORY_ROOT / "docs/parameters.md").read_text("utf-8")
    )
    assert sorted(documented_names) == sorted(Params.model_fields)


def test_relative_links_resolve_to_files():
    for page in [*REPOSITORY_ROOT.glob("*.md"), *(REPOSITORY_ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page, target)


def test_anchor_links_resolve_to_headings():
    for page in (REPOSITORY_ROOT / "docs").glob("*.md"):
        for target, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text("utf-8")):
            text = (page.parent / target if target else page).read_text("utf-8")
            headings = re.findall(r"(?m)^#+ (.*)", text.lower())
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, (page.name, target, anchor)


def test_every_package_and_resource_is_installed():
    setuptools_config = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))[
        "tool"
    ]["setuptools"]
    assert set(setuptools_config["package-dir"]) == {"moc_gui", "moc_gui_resources"}
    for module in (REPOSITORY_ROOT / "moc_gui").rglob("*.py"):
        assert module.with_name("__init__.py").exists(), module
    resource_patterns = {
        f"*{file.suffix}" for file in (REPOSITORY_ROOT / "resources").glob("*.*")
    } - {"*.py"}
    assert resource_patterns == {*setuptools_config["package-data"]["moc_gui_resources"]}
