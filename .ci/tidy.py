"""Runs clang-tidy on a finished build, and fails if a file named on standard input was not part of it.

Most of the time goes into headers, once for each translation unit. So there are few: one for the whole library, and
one for each folder of tests. The plugin own_code.cpp spares the checks the system headers.
"""

import argparse
import json
import re
import shlex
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


def with_one_library(build: Path, commands: list[dict[str, str]]) -> list[dict[str, str]]:
    """Replaces the library's units with one that holds them all, and puts that first since it takes longest."""
    parts = [command for command in commands if Path(command["file"]).parent == build / "fusegrad"]
    whole = build / "tidy" / "library.cpp"
    whole.write_text("".join(Path(part["file"]).read_text() for part in parts))
    first = parts[0]
    merged = {**first, "file": str(whole), "command": first["command"].replace(first["file"], str(whole))}
    return [merged, *(command for command in commands if command not in parts)]


def build_plugin(database: Path) -> dict[str, str]:
    """Returns the command that compiled it, so that it is checked too."""
    source = str(ROOT / ".ci" / "own_code.cpp")
    headers = subprocess.check_output(["llvm-config-19", "--includedir"], text=True).strip()
    command = ["c++", "-std=c++20", "-fPIC", "-fno-rtti", "-isystem", headers, source]
    subprocess.run([*command, "-shared", "-o", database / "own_code.so"], check=True)
    return {"directory": str(database), "file": source, "command": shlex.join(command)}


def tidy(database: Path, source: str) -> tuple[bool, set[Path]]:
    """Returns whether the unit is clean, and the files in it."""
    options = [f"-p={database}", f"--config-file={ROOT / '.clang-tidy'}", "--quiet", "--extra-arg=-H"]
    options.append(f"--load={database / 'own_code.so'}")
    if Path(source).name != "library.cpp":  # a third of the time would go into templates that are never instantiated
        options += ["--extra-arg=-fdelayed-template-parsing", "--extra-arg=-Wno-delayed-template-parsing-in-cxx20"]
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

    build = arguments.build.resolve()
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    commands = [*with_one_library(build, first_commands(build)), build_plugin(database)]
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
