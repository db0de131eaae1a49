#!/usr/bin/env python3
"""Measures the generator beside wrk on examples/axum-server/mix.toml, and how often the gate finds its regression.

Needs `cargo build --release --workspace`, wrk and taskset.
"""

import re
import shutil
import socket
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from common import (
    REPOSITORY_ROOT,
    MetricValues,
    format_ratio,
    measure_cell,
    parse_arguments,
    read_summary,
    run_interleaved,
)
from external_servers import SERVER_PATH
from server_load import CLIENT_CPU, SERVER_CPU, ServerProcess, run_load_tool

SUITE_PATH = REPOSITORY_ROOT / "examples/axum-server/mix.toml"
SPEED_ROUND_COUNT = 15
# Without hashes, the server gives the client more to do.
SERVER_OPTIONS = ["--hashes", "0"]
WRK_SCRIPT = """
local skus, seq = {"bolt", "nut", "washer", "wood screw"}, 0
function request()
  seq = seq + 1
  local function hex() return math.random(0, 0xffffff) end
  local headers = {["X-Request-Id"] = string.format("%08x-%04x-4000-8000-%06x%06x", seq, hex() % 65536, hex(), hex())}
  local ticket = math.random(100)
  if ticket <= 80 then return wrk.format("GET", "/items/" .. math.random(100000), headers) end
  if ticket > 95 then return wrk.format("GET", "/catalogue", headers) end
  headers["Content-Type"] = "application/json"
  local body = '{"id": "A-%d", "items": [{"sku": "%s", "count": %d, "cents": 12}]}'
  return wrk.format("POST", "/orders", headers, string.format(body, seq, skus[math.random(4)], math.random(9)))
end
"""
CONSTANTS = {"uuid": "0" * 36, "seq": "1" * 16, "random": "5", "line": "washer"}


def measure_with_wrk(script_path: Path) -> MetricValues:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = ["taskset", "-c", str(SERVER_CPU), str(SERVER_PATH), "--port", str(port), *SERVER_OPTIONS]
    with subprocess.Popen(command) as process:
        try:
            time.sleep(0.1)
            server = ServerProcess(f"http://127.0.0.1:{port}/", process.pid)
            return run_load_tool(server, f"wrk -t1 -c64 -d1s -s {script_path}")
        finally:
            process.terminate()


def measure_with_runoff(runoff: str, suite_path: Path) -> MetricValues:
    options = f"--set rate=0 --set duration=1s --set warm_up=1ms --cpus {SERVER_CPU},{CLIENT_CPU} --quick --rounds 1"
    metrics = measure_cell(runoff, f"--suite {suite_path} --runtime old {options}")
    return metrics | {"requests_per_client_second": metrics["throughput"] / metrics["generator_busy"]}


def print_generator_speed(runoff: str, directory: Path) -> None:
    suite = re.sub(r"\.\./\S+axum-server", " ".join([str(SERVER_PATH), *SERVER_OPTIONS]), SUITE_PATH.read_text())
    shutil.copy(SUITE_PATH.with_name("skus.txt"), directory)
    (directory / "mix.lua").write_text(WRK_SCRIPT)
    (directory / "mix.toml").write_text(suite)
    constant_suite = re.sub(r"\{(uuid|seq|random|line)[^}]*\}", lambda match: CONSTANTS[match[1]], suite)
    (directory / "constant.toml").write_text(constant_suite)
    wrk_samples, mix_samples, constant_samples = run_interleaved(
        SPEED_ROUND_COUNT,
        partial(measure_with_wrk, directory / "mix.lua"),
        partial(measure_with_runoff, runoff, directory / "mix.toml"),
        partial(measure_with_runoff, runoff, directory / "constant.toml"),
    )
    for name, samples in [("wrk", wrk_samples), ("itself without placeholders", constant_samples)]:
        ratio = format_ratio(mix_samples, samples, "requests_per_client_second")
        print(f"Requests for each busy second of the generator, over {name}: {ratio}", flush=True)


def print_gate_counts(runoff: str, run_count: int, directory: Path) -> None:
    attributed_count = tripped_count = 0
    for seed in range(run_count):
        run_directory = directory / str(seed)
        options = [
            "--fail-on",
            "worse",
            "--rounds",
            "14",
            "--budget",
            "1m",
            "--seed",
            str(seed),
            "--out",
            str(run_directory),
        ]
        result = subprocess.run([runoff, "run", "--suite", str(SUITE_PATH), *options], capture_output=True, check=False)
        rows = [row for row in read_summary(run_directory) if row["request"] and row["verdict"] == "worse"]
        # Other requests wait behind an order, so the largest change of a median identifies the cause.
        medians = [row for row in rows if row["metric"] == "p50"]
        attributed_count += bool(medians) and max(medians, key=lambda row: float(row["ratio"]))["request"] == "order"
        tripped_count += result.returncode == 1
        worse_text = ", ".join(f"{row['metric']} of {row['request']}" for row in rows)
        print(
            f"Of {seed + 1} runs, {attributed_count} named the order, {tripped_count} tripped the gate: {worse_text}",
            flush=True,
        )


def main() -> None:
    args = parse_arguments(__doc__, default_rounds=20)
    with tempfile.TemporaryDirectory() as directory:
        print_generator_speed(args.runoff, Path(directory))
        print_gate_counts(args.runoff, args.rounds, Path(directory))


if __name__ == "__main__":
    main()
