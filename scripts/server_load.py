"""Shared helpers that start a server on one CPU and load it from another."""

import os
import re
import resource
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from common import MetricValues, capture_stdout

SERVER_CPU, CLIENT_CPU = sorted(os.sched_getaffinity(0))[:2]


@dataclass
class ServerProcess:
    url: str
    pid: int

    def read_cpu_seconds(self) -> float:
        """Returns the cumulative CPU time of the threads of this process and of its children."""
        child_pids = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        paths = (path for pid in [str(self.pid), *child_pids] for path in Path("/proc", pid).glob("task/*/schedstat"))
        return sum(int(path.read_text().split()[0]) for path in paths) / 1e9


@contextmanager
def start_server(command: list[str]) -> Iterator[ServerProcess]:
    """Runs `command`, a server whose first line of output is its URL or its address."""
    pinned_command = ["taskset", "-c", str(SERVER_CPU), *command]
    with subprocess.Popen(pinned_command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            assert process.stdout
            line = process.stdout.readline().strip()
            yield ServerProcess(line if "://" in line else f"http://{line}/", process.pid)
        finally:
            process.terminate()


def run_load_tool(server: ServerProcess, tool_command: str) -> MetricValues:
    """Runs wrk or h2load once, and returns its results under runoff's metric names."""

    def read_clocks() -> list[float]:
        client_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return [time.monotonic(), server.read_cpu_seconds(), client_usage.ru_utime + client_usage.ru_stime]

    start_clocks = read_clocks()
    report = capture_stdout(["taskset", "-c", str(CLIENT_CPU), *tool_command.split(), server.url])
    elapsed_seconds, server_cpu_seconds, client_cpu_seconds = (
        end - start for end, start in zip(read_clocks(), start_clocks, strict=True)
    )
    count_match = re.search(r"(\d+) (requests in|2xx, 0 3xx, 0 4xx, 0 5xx)", report)
    rate_match = re.search(r"Requests/sec:\s*([\d.]+)|([\d.]+) req/s", report)
    if not count_match or not rate_match or re.search(r"errors|Non-2xx|[1-9]\d* (failed|errored)", report):
        raise SystemExit(f"{tool_command} reported failed requests or no result:\n{report}")
    request_count = int(count_match[1])
    return {
        "throughput": float(rate_match[1] or rate_match[2]),
        "server_busy": server_cpu_seconds / elapsed_seconds,
        "cpu_per_op": 1e9 * server_cpu_seconds / request_count,
        "requests_per_client_second": request_count / client_cpu_seconds,
    }
