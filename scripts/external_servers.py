#!/usr/bin/env python3
"""Compares the example axum server with an identical copy and two slowed copies, then runs an A/A test with wrk.

Needs `cargo build --release --workspace`, wrk and taskset.
"""

import re
import shlex
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from common import REPOSITORY_ROOT, SummaryRow, capture_stdout, parse_arguments, read_summary
from server_load import CLIENT_CPU, SERVER_CPU

SERVER_PATH = REPOSITORY_ROOT / "target/release/axum-server"
REQUEST_BODY_PATH = REPOSITORY_ROOT / "examples/axum-server/order.json"
# The options of each copy, and the metric that they affect.
# The default 500 hashes are about 42% of a request's CPU time, so 120 more add 10% to the total.
METRIC_BY_OPTIONS = {"--hashes 620": "cpu_per_op", "--housekeeping 5": "p99", "": "cpu_per_op"}
# Two wrk runs differ if their values differ by more than these factors.
THROUGHPUT_THRESHOLD = 1.05
P99_THRESHOLD = 1.1


@dataclass
class ComparisonResult:
    elapsed_seconds: float
    # The copy's row for each metric that has a verdict.
    rows_by_metric: dict[str, SummaryRow]


@dataclass
class WrkResult:
    requests_per_second: float
    p99_us: float


def run_comparison(runoff: str, copy_command: str, seed: int, options: list[str]) -> ComparisonResult:
    command = [runoff, "run", "--seed", str(seed), *options]
    command += ["--server", f"base={shlex.quote(str(SERVER_PATH))} --port {{port}}", "--server", f"copy={copy_command}"]
    for parameter in ("method=POST", "path=/orders", f"body=@{REQUEST_BODY_PATH}", "rate=8k"):
        command += ["--set", parameter]
    with tempfile.TemporaryDirectory(dir=".") as run_directory:
        start_time = time.monotonic()
        capture_stdout([*command, "--out", run_directory])
        elapsed_seconds = time.monotonic() - start_time
        rows = read_summary(Path(run_directory))
    return ComparisonResult(
        elapsed_seconds, {row["metric"]: row for row in rows if row["runtime"] == "copy" and row["verdict"]}
    )


def print_detection_rates(runoff: str, copy_path: Path, run_count: int) -> None:
    for options, metric in METRIC_BY_OPTIONS.items():
        copy_command = f"{shlex.quote(str(copy_path))} --port {{port}} {options}"
        results = [run_comparison(runoff, copy_command, seed, ["--budget", "29s"]) for seed in range(run_count)]
        ranked_count = sum(
            any(row["verdict"] in ("better", "worse") for row in result.rows_by_metric.values()) for result in results
        )
        rows = [result.rows_by_metric[metric] for result in results if metric in result.rows_by_metric]
        worse_count = sum(row["verdict"] == "worse" for row in rows)
        ratio = statistics.median(float(row["ratio"]) for row in rows)
        seconds = [result.elapsed_seconds for result in results]
        print(
            f"{options or 'identical copy'}: of {run_count} runs, {ranked_count} ranked it"
            f" and {worse_count} found {metric} worse, at {ratio:.2f};"
            f" {statistics.median(seconds):.0f} s in the median, {max(seconds):.1f} s at most",
            flush=True,
        )


def run_wrk(server_path: Path, lua_script: Path) -> WrkResult:
    """Loads a new server process for 15 seconds."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with subprocess.Popen(["taskset", "-c", str(SERVER_CPU), str(server_path), "--port", str(port)]) as process:
        try:
            time.sleep(0.2)
            command = f"taskset -c {CLIENT_CPU} wrk -t1 -c64 -d15s -s {lua_script} http://127.0.0.1:{port}/orders"
            report = capture_stdout(command.split())
        finally:
            process.terminate()
    match = re.search(r"Requests/sec:\s*([\d.]+).*p99 (\d+)", report, re.DOTALL)
    if not match or "Non-2xx" in report:
        raise SystemExit(f"wrk reported failed requests or no result:\n{report}")
    return WrkResult(requests_per_second=float(match[1]), p99_us=float(match[2]))


def has_difference(first: float, second: float, threshold: float) -> bool:
    return max(first, second) / min(first, second) > threshold


def main() -> None:
    args = parse_arguments(__doc__, default_rounds=20)
    with tempfile.TemporaryDirectory(dir=".") as directory:
        copy_path = Path(shutil.copy(SERVER_PATH, directory)).resolve()
        print_detection_rates(args.runoff, copy_path, args.rounds)
        lua_script = Path(directory, "post.lua")
        lua_script.write_text(
            f'wrk.method = "POST"; wrk.body = [[{REQUEST_BODY_PATH.read_text()}]]\n'
            'wrk.headers["Content-Type"] = "application/json"\n'
            'function done(_, latency) print("p99 " .. latency:percentile(99)) end'
        )
        results = [run_wrk([SERVER_PATH, copy_path][index % 2], lua_script) for index in range(args.rounds + 1)]
    throughput_count = p99_count = either_count = 0
    for previous, current in pairwise(results):
        has_throughput_difference = has_difference(
            previous.requests_per_second, current.requests_per_second, THROUGHPUT_THRESHOLD
        )
        has_p99_difference = has_difference(previous.p99_us, current.p99_us, P99_THRESHOLD)
        throughput_count += has_throughput_difference
        p99_count += has_p99_difference
        either_count += has_throughput_difference or has_p99_difference
    print(
        f"Of {args.rounds} pairs of successive wrk runs, {throughput_count} differ in throughput,"
        f" {p99_count} in p99, {either_count} in either"
    )


if __name__ == "__main__":
    main()
