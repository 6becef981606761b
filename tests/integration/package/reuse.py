"""reuse.py BUILD COMPILER ARGUMENT...: a compiler launcher that copies an object from BUILD if it would make the same.

Several cases build the library from a copy of the sources. ccache cannot see that, since the copy's paths differ. So
this compares the two commands by their options and their preprocessed text.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

# Paths, what the preprocessor has dealt with, and options that change no code.
IRRELEVANT = re.compile(r"-[ID].*|-W[^,]*|-MD|--param=ggc-.*")
BEFORE_A_PATH = {"-c", "-o", "-isystem", "-MF", "-MT"}


def after(option: str, command: list[str]) -> str:
    return command[command.index(option) + 1]


def unit(command: list[str]) -> tuple[list[str], str]:
    """The CMake target, and the name of the source."""
    return re.findall(r"[^/]+\.dir(?=/)", after("-o", command)), Path(after("-c", command)).name


def options(command: list[str]) -> list[str]:
    return [
        word
        for before, word in zip(["", *command], command)
        if not IRRELEVANT.fullmatch(word) and not {before, word} & BEFORE_A_PATH
    ]


def preprocessed(command: list[str], folder: str) -> bytes:
    """This also writes the dependency file, if the command asks for one."""
    output = command.index("-o")
    return subprocess.check_output([*command[:output], *command[output + 2 :], "-E", "-P"], cwd=folder)


def main() -> None:
    build, *command = sys.argv[1:]
    for entry in json.loads(Path(build, "compile_commands.json").read_text(encoding="utf-8")):
        twin, folder = shlex.split(entry["command"]), entry["directory"]
        made = Path(build, after("-o", twin))
        is_alike = unit(twin) == unit(command) and options(twin) == options(command) and made.exists()
        if is_alike and preprocessed(twin, folder) == preprocessed(command, "."):
            print(f"reused {made}")
            shutil.copyfile(made, after("-o", command))
            return
    os.execvp(command[0], command)


main()
