"""Compiles the output of write_kernels with a GPU's offline compiler, and lists the kernels that spill registers."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

MOST_SPILLED = 8
HEAD = "__kernel "
ROUNDING = "-cl-fp32-correctly-rounded-divide-sqrt"


def run(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout + done.stderr


def most(pattern: str, text: str) -> int:
    return max(map(int, re.findall(pattern, text)), default=0)


def amd(chip: str, source: Path, drivers: Path) -> int:
    listing = run("clang-19", "-x", "cl", "-cl-std=CL2.0", "-cl-uniform-work-group-size", ROUNDING, "-w", "-O3", "-S",
                  "-target", "amdgcn-amd-amdhsa", f"-mcpu={chip}",
                  f"--rocm-device-lib-path={drivers}/amd/lib/amdgcn/bitcode", source, "-o", "-")
    return most(r"\.vgpr_spill_count: +(\d+)", listing)


def intel(chip: str, source: Path, drivers: Path) -> int:
    root = drivers / "intel_gpu/usr"
    log = run(root / "bin/ocloc", "compile", "-device", chip, "-file", source, "-out_dir", source.parent, "-options",
              ROUNDING, LD_LIBRARY_PATH=f"{root}/lib/x86_64-linux-gnu:{root}/lib/x86_64-linux-gnu/intel-opencl:{root}/lib")
    return most(r"spilled around (\d+)", log)


def nvidia(chip: str, source: Path, drivers: Path) -> int:
    ptx = source.with_suffix(".ptx")
    run("clang-19", "-x", "cl", "-Dasm=__asm__", "-w", "-O3", "-S", "-target", "nvptx64-nvidia-nvcl", f"-march={chip}",
        "-Xclang", "-target-feature", "-Xclang", "+ptx78", "-Xclang", "-mlink-builtin-bitcode", "-Xclang",
        "/usr/lib/clc/nvptx64--nvidiacl.bc", source, "-o", ptx)
    log = run(drivers / "nvidia/bin/ptxas", "-v", f"-arch={chip}", ptx, "-o", source.with_suffix(".cubin"))
    return most(r"(\d+) bytes spill stores", log) // 4


def most_spilled(chip: str, text: str, drivers: Path) -> int:
    compiler = amd if chip.startswith("gfx") else nvidia if chip.startswith("sm_") else intel
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.cl")
        source.write_text(text)
        return compiler(chip, source, drivers)


def record_of(chip: str, text: str, drivers: Path) -> Path:
    """Results are kept by the kernel's text, since a whole report takes minutes."""
    return drivers / "spills" / sha256((chip + text).encode()).hexdigest()


def measure(chip: str, batch: list[str], drivers: Path) -> None:
    """A compiler takes longer to start than to compile most kernels, so a batch is split only if something spills."""
    renamed = (f"#define {name_of(text)} kernel{i}\n{text[text.index(HEAD):]}#undef {name_of(text)}\n"
               for i, text in enumerate(batch))
    count = most_spilled(chip, prelude_of(batch[0]) + "".join(renamed), drivers)
    for text in batch:
        if count > 0 and len(batch) > 1:
            measure(chip, [text], drivers)
        else:
            record_of(chip, text, drivers).write_text(str(count))


def prelude_of(text: str) -> str:
    return text[:text.index(HEAD)]


def name_of(text: str) -> str:
    return text[text.index(HEAD):].split("\nvoid ", 1)[1].split("(", 1)[0]


def batches_of(texts: list[str]) -> list[list[str]]:
    """Short kernels with the same prelude go together."""
    groups = defaultdict(list)
    for text in texts:
        groups[prelude_of(text) if text.count("\n") < 400 else text].append(text)
    return [group[first:first + 16] for group in groups.values() for first in range(0, len(group), 16)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chip")
    parser.add_argument("drivers", type=Path, help="the folder that run.sh installs into")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    kernels = {text: name for name, text in (part.split("\n", 1) for part in sys.stdin.read().split("//// ")[1:])}
    (args.drivers / "spills").mkdir(exist_ok=True)
    unknown = [text for text in kernels if not record_of(args.chip, text, args.drivers).exists()]
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda batch: measure(args.chip, batch, args.drivers), batches_of(unknown)))
    counts = [int(record_of(args.chip, text, args.drivers).read_text()) for text in kernels]
    for count, name in sorted(zip(counts, kernels.values()), reverse=True):
        if count > 0:
            print(f"{count:5} {name}")
    failed = sum(count > MOST_SPILLED for count in counts)
    print(f"{args.chip}: {failed} of {len(counts)} kernels spill more than {MOST_SPILLED} registers")
    return 1 if failed or not counts else 0


if __name__ == "__main__":
    sys.exit(main())
