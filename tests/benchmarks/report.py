#!/usr/bin/env python3
"""Turn the benchmark's JSON lines on standard input into a table."""
import json
import sys

ERROR_LIMITS = {"fp32": 1e-4, "tf32": 5e-3, "bf16": 3e-2}
COLUMNS = ("step_us", "first_step_s", "launches", "device_mib", "rel_error")


def is_ours(line: dict) -> bool:
    return line["peer"].startswith("fusegrad")


def verdict(line: dict, peers: list[dict]) -> str:
    """The fastest peer's time over ours, if our result is accurate enough to count."""
    limit = max([ERROR_LIMITS[line["precision"]], *(1.5 * (peer.get("rel_error") or 0) for peer in peers)])
    if not line["rel_error"] < limit:
        return "inaccurate"
    return f"{min(peer['step_us'] for peer in peers) / line['step_us']:.2f}" if peers else ""


def main() -> None:
    lines = [json.loads(text) for text in sys.stdin if text.startswith("{")]
    rows = [["workload", "precision", "peer", *COLUMNS, "speed-up"]]
    for line in lines:
        peers = [other for other in lines if other["workload"] == line["workload"] and not is_ours(other)]
        figures = ["" if line.get(column) is None else str(line[column]) for column in COLUMNS]
        rows.append([line["workload"], line["precision"], line["peer"], *figures,
                     verdict(line, peers) if is_ours(line) else ""])
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        print("  ".join(cell.ljust(width) if i < 3 else cell.rjust(width)
                        for i, (cell, width) in enumerate(zip(row, widths))).rstrip())


if __name__ == "__main__":
    main()
