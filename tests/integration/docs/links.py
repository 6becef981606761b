"""links.py PAGE...: fails if a page of the manual links to a missing file or heading, or names a missing path."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"`[^`]*`|^    .*", re.MULTILINE)
HEADING = re.compile(r"^#+ (.+)", re.MULTILINE)
LINK = re.compile(r"\]\(([^):]+)\)")  # without a colon, so not to another site
PATH = re.compile(r"(?<![\w/.-])(?:tests|examples|codegen|include|fusegrad)/[\w/.-]*\w")


def prose(page: Path) -> str:
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    """As GitHub makes them: a repeated heading gets a number."""
    slugs = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in HEADING.findall(prose(page)))
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in slugs.items() for repeat in range(count)}


def faults(page: Path) -> Iterator[str]:
    for link in LINK.findall(CODE.sub("", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists():
            yield f"the link {link} leads to no file"
        elif anchor and anchor not in anchors(target):
            yield f"the link {link} leads to no heading"
    for path in PATH.findall(page.read_text(encoding="utf-8")):
        if not any((ROOT / folder / path).exists() for folder in (".", "include", "codegen")):
            yield f"the path {path} does not exist"


found = [f"{page}: {fault}" for page in sys.argv[1:] for fault in faults(Path(page))]
sys.exit("\n".join(found) or None)
