#!/usr/bin/env python3
"""Counts how often runoff, criterion, divan and tango-bench detect 2% more work in a function, and rank a copy.

Each tool gets about 5 s for the baseline, the copy and the slower function, and a threshold of 1%. divan gives no
verdict, so its medians are compared. Needs `cargo build --release --workspace`.
"""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from common import REPOSITORY_ROOT, capture_stdout, parse_arguments, read_summary

EXECUTABLE_DIRECTORY = REPOSITORY_ROOT / "target/release"
STEP_COUNTS = {"base": 1000, "copy": 1000, "more": 1020}
THRESHOLD = 1.01
# The verdict on each subject but the baseline: "better", "worse", or any other text.
Verdicts = dict[str, str]


def copy_executables(tool: str, directory: Path) -> dict[str, str]:
    source = EXECUTABLE_DIRECTORY / f"detect-{tool}"
    return {name: str(shutil.copy(source, directory / f"{name}-{count}")) for name, count in STEP_COUNTS.items()}


def judge_with_runoff(directory: Path) -> Verdicts:
    options = ["--margin", "1", "--budget", "5s", "--out", str(directory / "out")]
    capture_stdout([str(EXECUTABLE_DIRECTORY / "detect-runoff"), "run", *options])
    rows = read_summary(directory / "out")
    return {row["runtime"].removeprefix("tokio:"): row["verdict"] for row in rows if row["primary"] == "true"}


def judge_with_criterion(directory: Path) -> Verdicts:
    os.environ["CRITERION_HOME"] = str(directory)
    options = ["--bench", "--noplot", "--warm-up-time", "0.2", "--measurement-time", "1.3", "--nresamples", "10000"]
    verdicts = {}
    for name, path in copy_executables("criterion", directory).items():
        report = capture_stdout([path, *options, "--save-baseline" if name == "base" else "--baseline", "base"])
        verdicts[name] = "worse" if "regressed" in report else "better" if "improved" in report else "tie"
    return verdicts


def judge_with_divan(directory: Path) -> Verdicts:
    medians = {}
    for name, path in copy_executables("divan", directory).items():
        report = capture_stdout([path, "--bench", "--min-time", "1.6", "--color", "never"])
        number, unit = re.findall(r"([\d.]+) ([nµm])s", report)[2]
        medians[name] = float(number) * {"n": 1, "µ": 1e3, "m": 1e6}[unit]
    ratios = {name: median / medians["base"] for name, median in medians.items()}
    return {name: "worse" if x > THRESHOLD else "better" if x < 1 / THRESHOLD else "tie" for name, x in ratios.items()}


def judge_with_tango(directory: Path) -> Verdicts:
    paths = copy_executables("tango", directory)
    verdicts = {}
    for name in ["copy", "more"]:
        command = [paths[name], "--color", "never", "compare", paths["base"], "--time", "2.5"]
        report = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        sign, mark = re.findall(r"([+-])[\d.]+%(\*?)", report)[0]
        verdicts[name] = "tie" if not mark else "worse" if sign == "+" else "better"
    return verdicts


def main() -> None:
    run_count = parse_arguments(__doc__, default_rounds=20).rounds
    judges = {
        "runoff": judge_with_runoff,
        "criterion": judge_with_criterion,
        "divan": judge_with_divan,
        "tango-bench": judge_with_tango,
    }
    verdicts_by_tool = defaultdict(list)
    seconds_by_tool: dict[str, float] = defaultdict(float)
    for _ in range(run_count):
        for tool, judge in judges.items():
            with tempfile.TemporaryDirectory() as directory:
                start_time = time.monotonic()
                verdicts_by_tool[tool].append(judge(Path(directory)))
                seconds_by_tool[tool] += time.monotonic() - start_time
    print(f"| Tool | 2% more found, of {run_count} | Called faster | Copy ranked | Seconds for a run |")
    print("| --- | --- | --- | --- | --- |")
    for tool, runs in verdicts_by_tool.items():
        found_count, reversed_count = (sum(run["more"] == verdict for run in runs) for verdict in ("worse", "better"))
        ranked_count = sum(run["copy"] in ("worse", "better") for run in runs)
        print(
            f"| {tool} | {found_count} | {reversed_count} | {ranked_count} | {seconds_by_tool[tool] / run_count:.1f} |"
        )


if __name__ == "__main__":
    main()
