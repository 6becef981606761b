"""chains.py INCLUDE_FOLDER: writes sources into the working folder, which show that each header compiles alone.

A source for each header would take ten minutes. But a header gains nothing from coming after one that it includes
anyway, so a source holds a chain of headers, each of which includes the one before it.
"""

import re
import sys
from functools import cache
from pathlib import Path

FOLDER = Path(sys.argv[1])


@cache
def below(header: str) -> frozenset[str]:
    """The headers that it includes in the compiled form, at any depth."""
    text = (FOLDER / header).read_text(encoding="utf-8").partition("#ifndef FUSEGRAD_COMPILED")[0]
    names = re.findall(r"^#include <(fusegrad/.+)>", text, re.MULTILINE)
    return frozenset(names).union(*map(below, names))


left = {path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*.hpp") if not path.stem.endswith("-inl")}
while left:
    chain: list[str] = []
    while choices := (left & below(chain[0]) if chain else left):
        chain.insert(0, max(sorted(choices), key=lambda header: len(below(header))))
        left.remove(chain[0])
    Path(chain[-1].replace("/", "_")).with_suffix(".cpp").write_text("".join(f"#include <{name}>\n" for name in chain))
