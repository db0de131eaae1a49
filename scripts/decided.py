#!/usr/bin/env python3
"""Runs `runoff run ARGS` with each given build, and prints how many comparisons it decided and at what cost.

Example: scripts/decided.py --runoff old --runoff new --out runs -- --suite scripts/benchmark-suite.toml
"""

import argparse
import math
import statistics
import time
from collections import defaultdict
from pathlib import Path

from common import DEFAULT_RUNOFF_PATH, SummaryRow, capture_stdout, is_decided, read_records, read_summary

# A printed ratio agrees with its two printed values if it is within this fraction of their quotient.
QUOTIENT_TOLERANCE = 0.01


def format_decided_fraction(rows: list[SummaryRow]) -> str:
    decided_count = sum(map(is_decided, rows))
    return f"{decided_count} of {len(rows)} ({decided_count / max(len(rows), 1):.0%})"


def compute_aa_noise(run_directory: Path) -> float | None:
    """Returns the standard deviation of the A/A test's log ratio over its rounds, if the run has that test."""
    plan, *records = read_records(run_directory)
    if not plan["self_race"]:
        return None
    times_by_round: dict[int, dict[str, float]] = defaultdict(dict)
    for trial in (record["trial"] for record in records if "trial" in record):
        if trial["case"] == plan["self_race"]["case"]["name"] and "ok" in trial["outcome"]:
            times_by_round[trial["round"]][trial["contestant"]] = trial["outcome"]["ok"]["metrics"]["time_per_op"]
    first, second = plan["self_race"]["case"]["contestants"]
    log_ratios = [math.log(times[second] / times[first]) for times in times_by_round.values() if len(times) == 2]
    return statistics.stdev(log_ratios) if len(log_ratios) > 1 else None


def print_results(run_directory: Path, elapsed_seconds: float) -> None:
    rows = read_summary(run_directory)
    comparisons = [row for row in rows if row["verdict"]]
    cell_count = len({(row["case"], row["runtime"]) for row in rows if row["value"]})
    values = {(row["case"], row["metric"], row["runtime"]): float(row["value"]) for row in rows if row["value"]}

    def has_matching_ratio(row: SummaryRow) -> bool:
        quotient = float(row["value"]) / values[row["case"], row["metric"], row["baseline"]]
        return math.isclose(quotient, float(row["ratio"]), rel_tol=QUOTIENT_TOLERANCE)

    print(f"  {elapsed_seconds:.1f} s, which is {elapsed_seconds / cell_count:.2f} s for each of {cell_count} cells")
    print(f"  Decided: {format_decided_fraction(comparisons)}")
    print(f"  Apart from p99: {format_decided_fraction([row for row in comparisons if row['metric'] != 'p99'])}")
    print(f"  p99: {format_decided_fraction([row for row in comparisons if row['metric'] == 'p99'])}")
    print(f"  Verdicts with a complete sensitivity check: {sum(bool(row['depends_on']) for row in comparisons)}")
    print(f"  Ratios that are the quotient of their values: {sum(map(has_matching_ratio, comparisons))}")
    if noise := compute_aa_noise(run_directory):
        print(f"  Standard deviation of the A/A log ratio: {noise:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runoff", action="append", help="an executable; repeatable")
    parser.add_argument("--out", type=Path, required=True, help="gets one run directory for each executable")
    parser.add_argument("arguments", nargs="*", metavar="ARGS")
    args = parser.parse_args()
    for index, runoff in enumerate(args.runoff or [DEFAULT_RUNOFF_PATH]):
        run_directory = args.out / str(index)
        start_time = time.monotonic()
        capture_stdout([runoff, "run", *args.arguments, "--out", str(run_directory)])
        print(runoff)
        print_results(run_directory, time.monotonic() - start_time)


if __name__ == "__main__":
    main()
