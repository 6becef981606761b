"""Draws the README's table of speeds as docs/speed.svg. With --check, it only fails if that file is out of date."""

import re
import sys
from html import escape
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROW = re.compile(r"^\| (.+) \| ([\d,]+) / ([\d,]+) \| ([\d,]+) / ([\d,]+) \|$", re.MULTILINE)
LEFT, UNIT, PITCH = 290, 70, 40
COLOURS = {"fp32": "#1f6fb2", "bf16": "#e08a1e"}


def text(x: float, y: int, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def chart(rows: list[tuple[str, ...]]) -> str:
    height = 50 + PITCH * len(rows)
    parts = [text(LEFT, 20, "times faster than the fastest of torch.compile, cuDNN and JAX")]
    for place, (name, *cells) in enumerate(rows):
        top = 36 + PITCH * place
        times = [int(cell.replace(",", "")) for cell in cells]
        parts.append(text(LEFT - 10, top + 19, name, "end"))
        for line, (precision, colour) in enumerate(COLOURS.items()):
            ratio, y = times[2 + line] / times[line], top + 15 * line
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{ratio * UNIT:.0f}" height="14" fill="{colour}"/>')
            parts.append(text(LEFT + max(ratio, 1) * UNIT + 5, y + 12, f"{ratio:.2f} {precision}"))
    parts.append(f'<path d="M{LEFT + UNIT} 30V{height - 12}" stroke="#222" stroke-dasharray="3"/>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="810" height="{height}" font-family="sans-serif" font-size="12">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


drawn = chart(ROW.findall((ROOT / "README.md").read_text(encoding="utf-8")))
path = ROOT / "docs" / "speed.svg"
if "--check" not in sys.argv:
    path.write_text(drawn, encoding="utf-8")
elif path.read_text(encoding="utf-8") != drawn:
    sys.exit("docs/speed.svg is out of date: run tests/benchmarks/chart.py")
