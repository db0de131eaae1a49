#!/usr/bin/env python3
"""Checks the ratios of a run against continuous samples of 200 ms, which are not interleaved.

Such samples are noisy, and runoff stops at a verdict. So each case is run repeatedly, until the 95% interval of each
ratio over all those rounds is within 3% or --seconds have passed. The long runs are cached in --out. Tail latencies
are left out, because they would need hours.
"""

import argparse
import itertools
import math
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from common import DEFAULT_RUNOFF_PATH, JsonObject, SummaryRow, capture_stdout, read_records, read_summary

SAMPLE_TIME = "200ms"
# Two ratios agree if they differ by at most this factor, or if their intervals overlap.
AGREEMENT_FACTOR = 1.05
MAX_HALF_WIDTH = 0.03
MIN_ROUND_COUNT = 20
CRITICAL_Z = 1.96


@dataclass
class RatioPair:
    """One comparison of the original run, and its ratio in each round of the long runs."""

    original_row: SummaryRow
    long_ratios: list[float] = field(default_factory=list)

    def compute_long_interval(self) -> tuple[float, float]:
        """The interval of the median, from order statistics."""
        ratios = sorted(self.long_ratios)
        trim_count = max(0, int((len(ratios) - CRITICAL_Z * math.sqrt(len(ratios))) / 2) - 1)
        return ratios[trim_count], ratios[-1 - trim_count]

    def compute_half_width(self) -> float:
        low, high = self.compute_long_interval()
        return math.sqrt(high / low) - 1

    def is_precise(self) -> bool:
        return len(self.long_ratios) >= MIN_ROUND_COUNT and self.compute_half_width() <= MAX_HALF_WIDTH

    def is_reversed(self) -> bool:
        low, high = self.compute_long_interval()
        is_opposite = high < 1 if float(self.original_row["ratio"]) > 1 else low > 1
        return self.original_row["verdict"] in ("better", "worse") and is_opposite

    def is_close(self) -> bool:
        factor = float(self.original_row["ratio"]) / statistics.median(self.long_ratios)
        return abs(math.log(factor)) <= math.log(AGREEMENT_FACTOR)

    def is_consistent(self) -> bool:
        original_low, original_high = get_interval(self.original_row)
        long_low, long_high = self.compute_long_interval()
        return self.is_close() or original_low <= long_high and long_low <= original_high

    def __str__(self) -> str:
        row = self.original_row
        original = format_ratio(float(row["ratio"]), get_interval(row))
        long = format_ratio(statistics.median(self.long_ratios), self.compute_long_interval())
        ratios = f"{original}, then {long} in {len(self.long_ratios)} rounds"
        return f"{row['case']}, {row['metric']} on {row['runtime']}: {ratios}"


def get_interval(row: SummaryRow) -> tuple[float, float]:
    return float(row["ratio_low"] or row["ratio"]), float(row["ratio_high"] or row["ratio"])


def format_ratio(ratio: float, interval: tuple[float, float]) -> str:
    return f"{ratio:.3g} [{interval[0]:.3g}, {interval[1]:.3g}]"


def read_interleaved_cases(run_directory: Path) -> list[JsonObject]:
    """Returns the cases that ran in slices, with each sweep replaced by the cases that it expanded to."""
    plan, *records = read_records(run_directory)
    swept_cases = [case for record in records for case in record.get("sweep", {}).get("cases", [])]
    designs = {record["design"]["case"]: record["design"] for record in records if "design" in record}
    names = {name for name, design in designs.items() if "sequential_reason" not in design}
    return [case for case in plan["cases"] + swept_cases if case["name"] in names]


def run_long_samples(runoff: str, case: JsonObject, subjects: list[str], seed: int, run_directory: Path) -> None:
    command = [runoff, "run", case["job"], "--workers", str(case["workers"]), "--runtime", ",".join(subjects)]
    for parameter in case["parameters"]:
        value = SAMPLE_TIME if parameter["name"] == "duration" else parameter["value"]
        command += ["--set", f"{parameter['name']}={value}"]
    # --quick omits the pilot and the counting trials, which each of the many runs would repeat.
    command += ["--slice-time", SAMPLE_TIME, "--quick", "--rounds", "10", "--budget", "5m", "--seed", str(seed)]
    capture_stdout([*command, "--out", str(run_directory)])


def add_long_ratios(pairs: list[RatioPair], baseline: str, run_directory: Path) -> None:
    metrics_by_round: defaultdict[int, dict[str, JsonObject]] = defaultdict(dict)
    for record in read_records(run_directory):
        if (trial := record.get("trial")) and "ok" in trial["outcome"]:
            metrics_by_round[trial["round"]][trial["contestant"]] = trial["outcome"]["ok"]["metrics"]
    for pair, metrics_by_subject in itertools.product(pairs, metrics_by_round.values()):
        subject, metric = pair.original_row["runtime"], pair.original_row["metric"]
        if subject in metrics_by_subject and baseline in metrics_by_subject:
            pair.long_ratios.append(metrics_by_subject[subject][metric] / metrics_by_subject[baseline][metric])


def measure_case(args: argparse.Namespace, case: JsonObject, rows: list[SummaryRow]) -> list[RatioPair]:
    pairs = [RatioPair(row) for row in rows if row["case"] == case["name"]]
    baseline = case["contestants"][0]
    deadline = time.monotonic() + args.seconds
    for seed in itertools.count():
        subjects = sorted({pair.original_row["runtime"] for pair in pairs if not pair.is_precise()})
        run_directory = args.out / case["name"].replace("/", "-") / str(seed)
        if not (run_directory / "summary.csv").exists():
            if not subjects or time.monotonic() > deadline:
                break
            run_long_samples(args.runoff, case, [baseline, *subjects], seed, run_directory)
        add_long_ratios(pairs, baseline, run_directory)
    return [pair for pair in pairs if pair.long_ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path, metavar="DIR")
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="only the cases whose name contains one of these")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--runoff", default=DEFAULT_RUNOFF_PATH)
    parser.add_argument("--runtime", help="only these subjects, beside the baseline")
    parser.add_argument("--seconds", type=float, default=600, help="the time for each case")
    args = parser.parse_args()
    rows = [
        row
        for row in read_summary(args.run_directory)
        if row["verdict"]
        and (row["primary"] == "true" or row["metric"] == "p50")
        and (not args.runtime or row["runtime"] in args.runtime.split(","))
    ]
    pairs = []
    for case in read_interleaved_cases(args.run_directory):
        if not args.filters or any(text in case["name"] for text in args.filters):
            for pair in measure_case(args, case, rows):
                print(pair, flush=True)
                pairs.append(pair)
    print(f"\nVerdicts reversed: {sum(pair.is_reversed() for pair in pairs)} of {len(pairs)}")
    print(f"Ratios within 5%: {sum(pair.is_close() for pair in pairs)}")
    print(f"Ratios within 5% or their intervals: {sum(pair.is_consistent() for pair in pairs)}")
    print(f"Long intervals within 3%: {sum(pair.is_precise() for pair in pairs)}")
    print(f"Median half-width of the long intervals: {statistics.median(p.compute_half_width() for p in pairs):.1%}")


if __name__ == "__main__":
    main()
