"""extract.py FOLDER PAGE...: turns the C++ in the manual's pages into sources in FOLDER.

A block that starts with a comment such as `// model.cpp` is that file. A page's other blocks make one function, in
which each sees the names of those before it. What they take for granted is declared in context.hpp.
"""

import re
import sys
from pathlib import Path

BLOCK = re.compile(r"^```cpp\n(.*?)^```", re.MULTILINE | re.DOTALL)
# What cannot stand in a function: it goes in front.
OUTSIDE = re.compile(
    r"^(#include .*\n|namespace \w+ = .*\n|BOOST_HANA_ADAPT_STRUCT.*\n|struct (?s:.*?)^};\n)", re.MULTILINE
)


def function_of(page: str, blocks: list[str]) -> str:
    outside = "".join(part for block in blocks for part in OUTSIDE.findall(block))
    body = "".join("{\n" + OUTSIDE.sub("", block) for block in blocks) + "}" * len(blocks)
    # Hana wants its structs in the global namespace, and several pages have a Classifier.
    return (
        f"#define Classifier Classifier_{page}\n{outside}"
        f"namespace page::{page} {{\nint run() {{\n{body}\nreturn 0;\n}}\n}}\n#undef Classifier\n"
    )


def main() -> None:
    files = {"pages.cpp": '#include "context.hpp"\n'}
    for path in map(Path, sys.argv[2:]):
        fragments = []
        for block in BLOCK.findall(path.read_text(encoding="utf-8")):
            if named := re.match(r"// (\w+\.cpp)\n", block):
                files[named[1]] = block
            else:
                fragments.append(block)
        page = path.stem.lower().replace("-", "_")
        if page == "tutorial":
            files["tutorial.cpp"] = function_of(page, fragments) + "int main() { return page::tutorial::run(); }\n"
        elif fragments:
            files["pages.cpp"] += function_of(page, fragments)
    for name, text in files.items():
        target = Path(sys.argv[1]) / name
        text = f"// NOLINTBEGIN\n{text}// NOLINTEND\n"
        if not target.exists() or target.read_text(encoding="utf-8") != text:
            target.write_text(text, encoding="utf-8")


main()
