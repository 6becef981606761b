"""Runs clang-tidy on a finished build, and fails if a file named on standard input was not part of it.

Most of the time goes into headers, once for each translation unit. So there are few: one for the whole library, and
one for each suite of tests. The plugin own_code.cpp spares the checks the system headers.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from hashlib import sha256
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# With -H the compiler lists each file that it includes, after a dot for each level.
INCLUDED = re.compile(r"^\.+ (.+)\n", re.MULTILINE)
UNITED = re.compile(r'#include "(.+)"')
# Clang cannot read g++'s precompiled header. Without it, this run also shows that each source includes what it needs.
GCC_ONLY = re.compile(r" -Winvalid-pch| -include \S+cmake_pch\.hxx| --param=\S+")
CLANG_TIDY = Path(shutil.which("clang-tidy-19") or "")
TOOLS = [CLANG_TIDY, ROOT / ".clang-tidy", ROOT / ".ci/tidy.py", ROOT / ".ci/own_code.cpp"]


def with_source(command: dict[str, str], source: Path) -> dict[str, str]:
    return {**command, "file": str(source), "command": command["command"].replace(command["file"], str(source))}


def first_commands(build: Path) -> list[dict[str, str]]:
    """One command for each source, since a file that is built in two forms need be read only once."""
    commands: dict[str, dict[str, str]] = {}
    for command in json.loads((build / "compile_commands.json").read_text()):
        if Path(command["file"]).name not in {"first_steps.cpp", "cmake_pch.hxx.cxx"}:
            commands.setdefault(command["file"], {**command, "command": GCC_ONLY.sub("", command["command"])})
    return list(commands.values())


def units(build: Path) -> list[dict[str, str]]:
    """The whole library comes first, since it takes longest."""
    library, others = [], []
    for command in first_commands(build):
        if Path(command["file"]).parent == build / "fusegrad":
            library.append(command)
        elif "/fusegrad_codegen.dir/" in command["file"]:  # the analyzer needs each source as a main file
            others += [with_source(command, Path(name)) for name in UNITED.findall(Path(command["file"]).read_text())]
        else:
            others.append(command)
    whole = build / "tidy" / "library.cpp"
    bodies = "".join(Path(part["file"]).read_text() for part in library)
    whole.write_text(f"{bodies}#include <fusegrad/fusegrad.cpp>  // NOLINT(bugprone-suspicious-include)\n")
    return [with_source(library[0], whole), *others]


def build_plugin(database: Path) -> dict[str, str]:
    """Returns the command that compiled it, so that it is checked too."""
    source = str(ROOT / ".ci" / "own_code.cpp")
    headers = subprocess.check_output(["llvm-config-19", "--includedir"], text=True).strip()
    command = ["c++", "-std=c++20", "-fPIC", "-fno-rtti", "-isystem", headers, source]
    subprocess.run([*command, "-shared", "-o", database / "own_code.so"], check=True)
    return {"directory": str(database), "file": source, "command": shlex.join(command)}


def run_tidy(database: Path, source: str) -> tuple[bool, set[Path]]:
    """Returns whether the unit is clean, and the files in it."""
    options = [f"-p={database}", f"--config-file={ROOT / '.clang-tidy'}", "--quiet", "--extra-arg=-H"]
    options.append("--extra-arg=-Wno-deprecated-declarations")  # clang 19 finds one inside g++ 12's std::stable_sort
    options.append(f"--load={database / 'own_code.so'}")
    if Path(source).name != "library.cpp":  # a third of the time would go into templates that are never instantiated
        options += ["--extra-arg=-fdelayed-template-parsing", "--extra-arg=-Wno-delayed-template-parsing-in-cxx20"]
    if Path(source).parent != ROOT / "codegen":
        options.append("--checks=-clang-analyzer-*")  # it is slow, and explores only bodies in the main file
    result = subprocess.run(["clang-tidy-19", *options, source], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + INCLUDED.sub("", result.stderr), flush=True)
    return result.returncode == 0, {Path(name).resolve() for name in [source, *INCLUDED.findall(result.stderr)]}


@cache
def digest(path: Path) -> str:
    return sha256(path.read_bytes()).hexdigest() if path.exists() else ""


def tidy(database: Path, command: dict[str, str]) -> tuple[bool, set[Path]]:
    """Passes over a unit that was clean with the same command, the same tools and the same bytes in all its files."""
    record = database / f"{sha256(command['command'].encode()).hexdigest()}.clean"
    if record.exists():
        known = {Path(name): then for name, then in json.loads(record.read_text()).items()}
        if all(digest(path) == then for path, then in known.items()):
            return True, set(known)
    clean, files = run_tidy(database, command["file"])
    if clean:
        record.write_text(json.dumps({str(path): digest(path) for path in [*files, *TOOLS]}))
    return clean, files


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()

    build = arguments.build.resolve()
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    commands = [*units(build), build_plugin(database)]
    (database / "compile_commands.json").write_text(json.dumps(commands))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda command: tidy(database, command), commands))

    seen = set[Path]().union(*(files for _, files in results))
    unseen = [name for name in sys.stdin.read().splitlines() if ROOT / name not in seen]
    for name in unseen:
        print(f"{name} is not compiled by anything, so it was not checked")
    return 0 if all(clean for clean, _ in results) and not unseen else 1


if __name__ == "__main__":
    sys.exit(main())
