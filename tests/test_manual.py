"""The manual against the code. `python -m tests.test_manual` prints the tables of settings."""

import re
from pathlib import Path

import pytest

from uvlp.config import Recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def settings_tables():
    lines = []
    for name, section in Recipe():
        lines += [f"### {name}", "", section.__doc__, "", "| Setting | `base` | |", "|---|---|---|"]
        for key, info in type(section).model_fields.items():
            lines.append(f"| `{key}` | `{getattr(section, key)}` | {info.description} |")
        lines.append("")
    return "\n".join(lines)


def test_the_page_of_settings_is_current():
    assert (ROOT / "docs/settings.md").read_text().endswith(settings_tables())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_setting_and_link_on_a_page_exists(page):
    text, sections = page.read_text(), dict(Recipe())
    for section, key in re.findall(r"--(\w+)\.(?:no-)?([\w-]+)", text):
        assert key.replace("-", "_") in {*dict(sections[section]), "counting"}  # the worked example
    for name, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


if __name__ == "__main__":
    print(settings_tables(), end="")
