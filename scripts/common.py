"""Shared helpers: running runoff, reading its summary, and pairing measurements."""

import argparse
import csv
import json
import random
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
DEFAULT_RUNOFF_PATH = str(REPOSITORY_ROOT / "target/release/runoff")

SummaryRow = dict[str, str]
MetricValues = dict[str, float]
JsonObject = dict[str, Any]


def parse_arguments(description: str | None, default_rounds: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runoff", default=DEFAULT_RUNOFF_PATH)
    parser.add_argument("--rounds", type=int, default=default_rounds)
    return parser.parse_args()


def capture_stdout(command: Sequence[str]) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def read_summary(run_directory: Path) -> list[SummaryRow]:
    with (run_directory / "summary.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def is_decided(row: SummaryRow) -> bool:
    return row["verdict"] in ("better", "tie", "worse")


def read_records(run_directory: Path) -> list[JsonObject]:
    """Returns the records of run.jsonl. The first is the plan."""
    return [json.loads(line) for line in (run_directory / "run.jsonl").read_text(encoding="utf-8").splitlines()]


def measure_cell(runoff: str, arguments: str) -> MetricValues:
    """Runs `runoff run` with `arguments`, which must select one cell, and returns the value of each metric."""
    # The run directory is in the working directory, because /tmp may be a tmpfs.
    with tempfile.TemporaryDirectory(dir=".") as run_directory:
        capture_stdout([runoff, "run", *arguments.split(), "--out", run_directory])
        return {row["metric"]: float(row["value"]) for row in read_summary(Path(run_directory))}


def run_interleaved(round_count: int, *subjects: Callable[[], MetricValues]) -> list[list[MetricValues]]:
    """Calls each of `subjects` once per round, in shuffled order, and returns the samples of each."""
    samples: list[list[MetricValues]] = [[] for _ in subjects]
    rng = random.Random(1)
    for _ in range(round_count):
        for index in rng.sample(range(len(subjects)), len(subjects)):
            samples[index].append(subjects[index]())
    return samples


def compute_median(samples: list[MetricValues], metric: str) -> float:
    return statistics.median(sample[metric] for sample in samples)


def format_ratio(subject_samples: list[MetricValues], baseline_samples: list[MetricValues], metric: str) -> str:
    """Formats the median and the range of the per-round ratios of `metric`."""
    pairs = zip(subject_samples, baseline_samples, strict=True)
    ratios = [subject[metric] / baseline[metric] for subject, baseline in pairs]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
