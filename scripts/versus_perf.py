#!/usr/bin/env python3
"""Compares runoff's system call and allocation counts with those of perf. Needs root, perf and setpriv.

runoff counts once as root and once as an unprivileged user. For perf, which uses a tracepoint and probes on
malloc, this script sends the trial requests itself, so that it knows the operation count.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from common import SummaryRow, capture_stdout, parse_arguments, read_summary

WORKER_CPU, SPARE_CPU = sorted(os.sched_getaffinity(0))[:2]
RUNTIMES = ["tokio", "tokio-local", "async-std", "smol", "glommio", "monoio", "compio", "threads"]
UNPRIVILEGED_PREFIX = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
PROBE_GROUP = "runoff"
REQUESTS_PER_SECOND = 2000
FILE_SIZE_BYTES = 16 << 20


class CaseSpec(NamedTuple):
    cli_options: str
    # Every parameter of the job, as the trial protocol encodes it.
    trial_params: dict[str, int | str]


CASES = {
    "task/spawn": CaseSpec("", {"tasks": 1000, "suspend": "no", "spawner": "task", "size": 0, "roots": "all"}),
    "net/http": CaseSpec(
        f"--set rate={REQUESTS_PER_SECOND}",
        {"connections": 64, "rate": REQUESTS_PER_SECOND, "duration": 10**9, "objective": 0, "percentile": "p99"},
    ),
    "fs/read-random": CaseSpec(
        "--set file_size=16MiB",
        {"size": 4096, "depth": 16, "file_size": FILE_SIZE_BYTES, "cache": "warm", "cold_operations": 1024},
    ),
}

RequestSender = Callable[[object], Any]


@contextmanager
def start_child(command: list[str]) -> Iterator[tuple[int, RequestSender]]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def send_request(request: object) -> Any:
            assert process.stdin and process.stdout
            print(json.dumps(request), file=process.stdin, flush=True)
            response = json.loads(process.stdout.readline())
            assert "ok" in response, response
            return response["ok"]

        yield process.pid, send_request


@contextmanager
def start_trial(runoff: str, job: str, runtime: str, data_path: Path) -> Iterator[tuple[int, Callable[[int], int]]]:
    """Yields the trial's pid, and a function that runs about `ops` operations and returns the exact count."""
    case = {"params": CASES[job].trial_params, "workers": 1, "seed": 1, "file": str(data_path), "back_end": None}
    start_message = {"job": job, "runtime": runtime, "case": case, "setup": {"cpus": [WORKER_CPU], "settings": {}}}
    pool = {"pool": [SPARE_CPU]} if job.startswith("fs/") else {}
    with ExitStack() as stack:
        pid, send_request = stack.enter_context(start_child([runoff, "__trial"]))
        server_addresses = send_request({**start_message, **pool, "listen": "127.0.0.1:0", "one_port": False})[
            "addresses"
        ]
        if not server_addresses:
            ops_per_batch = send_request({"run": {"batches": 1, "latency": False}})["ops"]
            yield (
                pid,
                lambda ops: int(
                    send_request({"run": {"batches": max(1, ops // ops_per_batch), "latency": False}})["ops"]
                ),
            )
            return
        _, send_load_request = stack.enter_context(start_child([runoff, "__load"]))
        send_load_request({"place": {"beside": [SPARE_CPU]}, "back_end": None})
        one_second = {"secs": 1, "nanos": 0}
        pace = {"rate": REQUESTS_PER_SECOND}
        traffic = {"protocol": "http", "pace": pace, "connections": 64, "hot": 0, "idle": 0, "duration": one_second}
        send_load_request({"connect": {"traffic": traffic, "servers": server_addresses}})
        load_request = {"offer": {"pace": pace, "duration": one_second, "seed": 1}}
        yield pid, lambda ops: sum(send_load_request(load_request)["answered"] for _ in range(1 + ops // 100_000))


def count_with_perf(runoff: str, job: str, runtime: str, data_path: Path) -> Iterator[float]:
    """Yields system calls, then allocations, per operation. Each has its own sample, because a probe adds overhead."""
    with start_trial(runoff, job, runtime, data_path) as (pid, run_operations):
        run_operations(90_000)
        for events in ("raw_syscalls:sys_enter", f"{PROBE_GROUP}:*"):
            thread_ids = ",".join(
                thread.name for thread in Path(f"/proc/{pid}/task").iterdir() if thread.name != str(pid)
            )
            control_read, control_write = os.pipe()
            ack_read, ack_write = os.pipe()
            command = f"perf stat -x, -e {events} -t {thread_ids} -D -1 --control fd:{control_read},{ack_write}"
            inherited_fds = (control_read, ack_write)
            with subprocess.Popen(command.split(), stderr=subprocess.PIPE, text=True, pass_fds=inherited_fds) as perf:
                for descriptor in inherited_fds:
                    os.close(descriptor)
                os.write(control_write, b"enable\n")
                os.read(ack_read, 16)
                ops = run_operations(20_000)
                perf.send_signal(signal.SIGINT)
                yield sum(map(int, re.findall(r"^\d+", perf.communicate()[1], re.MULTILINE))) / ops


@contextmanager
def install_malloc_probes(runoff: str) -> Iterator[None]:
    library = re.findall(r"/\S*libc\.so\S*", capture_stdout(["ldd", runoff]))[0]
    probe_options = [f"--add={PROBE_GROUP}:{name}={name}" for name in ("malloc", "calloc", "realloc", "posix_memalign")]
    capture_stdout(["perf", "probe", "--quiet", "--exec", library, *probe_options])
    try:
        yield
    finally:
        capture_stdout(["perf", "probe", "--quiet", "--del", f"{PROBE_GROUP}:*"])


def count_with_runoff(runoff: list[str], job: str, output_directory: Path) -> dict[tuple[str, str], SummaryRow]:
    options = f"run {job} {CASES[job].cli_options} --workers 1 --rounds 1 --runtime {','.join(RUNTIMES)}"
    capture_stdout([*runoff, *options.split(), "--out", str(output_directory)])
    return {(row["runtime"], row["metric"]): row for row in read_summary(output_directory)}


def main() -> None:
    args = parse_arguments(__doc__, default_rounds=1)
    print("| Job | Runtime | Calls: perf | As root | As a user | Allocations: perf | As root | As a user |")
    print("| --- " * 8 + "|")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory_name, install_malloc_probes(str(args.runoff)):
        directory = Path(directory_name)
        directory.chmod(0o777)
        runoff = str(shutil.copy(args.runoff, directory))
        data_path = directory / "data"
        data_path.write_bytes(os.urandom(FILE_SIZE_BYTES))
        for job_index, job in enumerate(CASES):
            runs = [
                count_with_runoff([*prefix, runoff], job, directory / f"{job_index}-{len(prefix)}")
                for prefix in ([], UNPRIVILEGED_PREFIX)
            ]
            for runtime in RUNTIMES:
                cells = [job, runtime]
                perf_counts = count_with_perf(runoff, job, runtime, data_path)
                for perf_count, metric in zip(perf_counts, ("syscalls_per_op", "allocations_per_op"), strict=True):
                    rows = [run[runtime, metric] for run in runs]
                    cells += [f"{perf_count:.3f}"]
                    cells += [f"{'≥' if row['bound'] else ''}{float(row['value']):.3f}" for row in rows]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
