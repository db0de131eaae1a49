#!/usr/bin/env python3
"""Compares the CPU time per request of `web/hello` on tokio and a plain hyper server. Needs wrk and taskset.

Build both first, with `cargo build --release --workspace`.
"""

from functools import partial
from pathlib import Path

from common import MetricValues, compute_median, format_ratio, parse_arguments, run_interleaved
from server_load import run_load_tool, start_server


def measure_server(command: list[str], connection_count: int) -> MetricValues:
    with start_server(command) as server:
        return run_load_tool(server, f"wrk -t1 -c{connection_count} -d1s")


def main() -> None:
    args = parse_arguments(__doc__, default_rounds=15)
    commands = [args.runoff, "serve", "web/hello"], [str(Path(args.runoff).with_name("plain-hyper"))]
    print("| Connections | web/hello, µs | Plain, µs | Ratio |")
    print("| --- | --- | --- | --- |")
    for connection_count in (1, 64):
        runoff_samples, plain_samples = run_interleaved(
            args.rounds, *(partial(measure_server, command, connection_count) for command in commands)
        )
        times = " | ".join(
            f"{compute_median(samples, 'cpu_per_op') / 1e3:.2f}" for samples in (runoff_samples, plain_samples)
        )
        print(
            f"| {connection_count} | {times} | {format_ratio(runoff_samples, plain_samples, 'cpu_per_op')} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
