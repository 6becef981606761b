"""Runs clang-tidy on a finished build, and fails if a file named on standard input was not part of it.

Most of the time goes into the standard headers, once for each translation unit. So the units are those of the build:
one for each folder of the library, and one for each folder of tests.
"""

import argparse
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# With -H the compiler lists each file that it includes, after a dot for each level.
INCLUDED = re.compile(r"^\.+ (.+)\n", re.MULTILINE)


def first_commands(build: Path) -> list[dict[str, str]]:
    """One command for each source, since a file that is built in two forms need be read only once."""
    commands: dict[str, dict[str, str]] = {}
    for command in json.loads((build / "compile_commands.json").read_text()):
        if Path(command["file"]).name != "first_steps.cpp":
            commands.setdefault(command["file"], command)
    return list(commands.values())


def tidy(database: Path, source: str) -> tuple[bool, set[Path]]:
    """Returns whether the unit is clean, and the files in it."""
    options = [f"-p={database}", f"--config-file={ROOT / '.clang-tidy'}", "--quiet", "--extra-arg=-H"]
    if Path(source).parent != ROOT / "codegen":
        options.append("--checks=-clang-analyzer-*")  # it is slow, and explores only bodies in the main file
    result = subprocess.run(["clang-tidy-19", *options, source], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + INCLUDED.sub("", result.stderr), flush=True)
    return result.returncode == 0, {Path(name).resolve() for name in [source, *INCLUDED.findall(result.stderr)]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()

    commands = first_commands(arguments.build)
    database = arguments.build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(commands))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda command: tidy(database, command["file"]), commands))

    seen = set[Path]().union(*(files for _, files in results))
    unseen = [name for name in sys.stdin.read().splitlines() if ROOT / name not in seen]
    for name in unseen:
        print(f"{name} is not compiled by anything, so it was not checked")
    return 0 if all(clean for clean, _ in results) and not unseen else 1


if __name__ == "__main__":
    sys.exit(main())
