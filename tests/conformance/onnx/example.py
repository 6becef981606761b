"""example.py PROGRAM: runs the example `onnx` as a user would, on policy.onnx with its first result renamed."""
import struct
import subprocess
import sys
import tempfile
from pathlib import Path


def run(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.argv[1], *arguments], capture_output=True, text=True, check=False)


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    model, views = folder / "model.onnx", folder / "views.npy"
    original = Path(__file__).with_name("policy.onnx").read_bytes()
    first = run(Path(__file__).with_name("policy.onnx")).stdout.split('results:\n  "')[1].split('"')[0]
    hostile = "/" + "x" * (len(first) - 1)
    model.write_bytes(original.replace(bytes([len(first)]) + first.encode(), bytes([len(first)]) + hostile.encode()))
    header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (2, 11)}\n"
    views.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + struct.pack("<22d", *range(22)))

    described = run(model).stdout
    assert '"view": float32["batch", 11]' in described and '"mean.weight": float32[3, 32]' in described, described
    done = run(model, "--input", f"view={views}", "--output", folder / "out")
    assert "a call takes" in done.stdout, done.stderr
    assert len(list((folder / "out").iterdir())) == 3
    assert b"(2, 3)" in (folder / "out" / f"_{hostile[1:]}.npy").read_bytes()
    assert "needs --input view=" in run(model, "--input", f"other={views}").stderr
