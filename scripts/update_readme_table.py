#!/usr/bin/env python3
"""Writes the README's headline table and its screenshot from the reference run. Needs Chromium."""

import os
import re
import subprocess
from typing import NamedTuple

from common import REPOSITORY_ROOT, SummaryRow, read_records, read_summary

REFERENCE_DIRECTORY = REPOSITORY_ROOT / "reports/reference"


class Headline(NamedTuple):
    case: str
    title: str


HEADLINES = [
    Headline("web/hello tls=yes connections=32 duration=50ms workers=1", "Requests a second, on hyper with TLS"),
    Headline("net/echo rate=20000 duration=50ms workers=1", "CPU for a TCP echo"),
    Headline("fs/read-random depth=1 workers=1", "Read of a cached file"),
    Headline("task/spawn workers=1", "Spawn and join a task"),
    Headline("sync/ping-pong pairs=1 workers=1", "Round trip between two tasks"),
    Headline("cpu/render workers=2", "Piece of uneven CPU work, on 2 workers"),
    Headline("time/lateness sleeps=40 workers=1", "Lateness of a 100 µs sleep"),
]
# For each base unit, the scale and the symbol of each display unit, largest first.
DISPLAY_UNITS: dict[str, list[tuple[float, str]]] = {
    "ns": [(1e6, "ms"), (1e3, "µs"), (1, "ns")],
    "B": [(1024, "KiB"), (1, "B")],
    "op/s": [(1e6, "M/s"), (1e3, "k/s"), (1, "/s")],
}


def format_cell(row: SummaryRow) -> str:
    """Formats the value in `row` if it is the baseline's, or if its verdict had a sensitivity check."""
    if row["status"] != "ok" or not (row["depends_on"] or row["runtime"] == row["baseline"]):
        return "–"
    scale, unit = next((scale, unit) for scale, unit in DISPLAY_UNITS[row["unit"]] if float(row["value"]) >= scale)
    verdict_symbol = {"better": " ▲", "worse": " ▼", "tie": " ="}.get(row["verdict"], "")
    value_text = f"{float(row['value']) / scale:.3g} {unit}{verdict_symbol}".replace(" ", "\N{NO-BREAK SPACE}")
    return value_text + {"": "", "nothing": ""}.get(row["depends_on"], f" ({row['depends_on'].replace(' ', ', ')})")


def format_table(runtimes: list[str]) -> str:
    lines = [["", *runtimes], ["---", *("---:" for _ in runtimes)]]
    for case, title in HEADLINES:
        rows = {
            row["runtime"]: row
            for row in read_summary(REFERENCE_DIRECTORY)
            if row["primary"] == "true" and row["case"] == case
        }
        if any(row["depends_on"] for row in rows.values()):
            lines.append([title, *(format_cell(rows[name]) if name in rows else "–" for name in runtimes)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    plan = read_records(REFERENCE_DIRECTORY)[0]
    machine = plan["machine"]
    runtimes = [
        subject["name"] for subject in plan["contestants"] if subject["name"] != "rayon" and ":" not in subject["name"]
    ]
    section = (
        f"From [the reference run](reports/reference), on a small, shared virtual machine ({machine['cpu']}, "
        f"{machine['cpus']} CPUs,\nLinux {machine['kernel']}). Measure on your own before you decide. "
        f"Against {runtimes[0]}, ▲ is better, ▼ worse and = a tie.\nEach verdict here had a "
        "[sensitivity check](docs/sensitivity.md): it held, or it depends on the factors in brackets.\n"
        "A dash means no checked verdict. async-std is discontinued, and built on smol's executor.\n\n"
        f"{format_table(runtimes)}\n"
    )
    readme_path = REPOSITORY_ROOT / "README.md"
    section_pattern = re.compile(r"(?<=<!-- figures -->\n).*?(?=<!-- end -->)", re.DOTALL)
    readme_path.write_text(
        section_pattern.sub(lambda _: section, readme_path.read_text(encoding="utf-8")), encoding="utf-8"
    )
    options = ["--headless", "--hide-scrollbars", "--window-size=1280,800"]
    if os.geteuid() == 0:
        # Chromium does not start as root with its sandbox.
        options.append("--no-sandbox")
    # The controls appear only once the page's script has unpacked its data.
    options += ["--virtual-time-budget=10000"]
    screenshot_option = f"--screenshot={REFERENCE_DIRECTORY / 'first-screen.png'}"
    subprocess.run(
        ["chromium", *options, screenshot_option, (REFERENCE_DIRECTORY / "index.html").as_uri()],
        check=True,
        capture_output=True,
    )


if __name__ == "__main__":
    main()
