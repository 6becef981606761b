"""Loads the weights that main.c has saved, and predicts through ctypes.

python3 predict.py build-examples/examples/c_interface/libwave_c.so wave.safetensors 0.5 1 2
"""

import argparse
import ctypes
import sys
from pathlib import Path


def predict(library: Path, weights: Path, points: list[float]) -> list[float]:
    wave = ctypes.CDLL(str(library.resolve()))
    wave.wave_create.restype = ctypes.c_void_p
    wave.wave_error.restype = ctypes.c_char_p

    def require(succeeded: bool) -> None:
        if not succeeded:
            sys.exit(wave.wave_error().decode())

    model = ctypes.c_void_p(wave.wave_create(None))
    require(bool(model))
    floats = ctypes.c_float * len(points)
    guesses = floats()
    try:
        require(wave.wave_load_weights(model, str(weights).encode()) == 0)
        require(wave.wave_predict(model, ctypes.c_int64(len(points)), floats(*points), guesses) == 0)
    finally:
        wave.wave_destroy(model)
    return list(guesses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("x", type=float, nargs="+")
    arguments = parser.parse_args()
    for x, y in zip(arguments.x, predict(arguments.library, arguments.weights, arguments.x)):
        print(f"sin({x:g}) = {y:.2f}")


if __name__ == "__main__":
    main()
