#!/usr/bin/env python3
"""Compares runoff's load generator with wrk and h2load, on one core each. Needs both tools and taskset.

A single-core server often saturates before its client does, and then limits both throughputs. So the table also
shows requests per second of client CPU time, which is the load that the client could offer a faster server.
"""

from functools import partial

from common import MetricValues, compute_median, format_ratio, measure_cell, parse_arguments, run_interleaved
from server_load import CLIENT_CPU, SERVER_CPU, run_load_tool, start_server

DURATION_SECONDS = 2
WRK_COMMAND = f"wrk -t1 -c64 -d{DURATION_SECONDS}s"
H2LOAD_COMMAND = f"h2load -t1 -c64 -D{DURATION_SECONDS}"
HTTP2_CASE = "web/hello --runtime tokio --set protocol=h2"
# Each case, and the command of the tool that loads it.
COMPARISONS = [
    ("net/http --runtime tokio", WRK_COMMAND),
    ("net/http --runtime compio:body=native", WRK_COMMAND),
    ("web/hello --runtime tokio", WRK_COMMAND),
    ("web/hello --runtime tokio --set tls=yes", WRK_COMMAND),
    (f"{HTTP2_CASE} --set depth=1", f"{H2LOAD_COMMAND} -m1"),
    (f"{HTTP2_CASE} --set depth=8", f"{H2LOAD_COMMAND} -m8"),
    (f"{HTTP2_CASE} --set depth=8 --set tls=yes", f"{H2LOAD_COMMAND} -m8"),
]


def measure_with_tool(runoff: str, case: str, tool_command: str) -> MetricValues:
    with start_server([runoff, "serve", *case.split()]) as server:
        return run_load_tool(server, tool_command)


def measure_with_runoff(runoff: str, case: str) -> MetricValues:
    metrics = measure_cell(
        runoff, f"{case} --set duration={DURATION_SECONDS}s --cpus {SERVER_CPU},{CLIENT_CPU} --quick --rounds 1"
    )
    return metrics | {"requests_per_client_second": metrics["throughput"] / metrics["generator_busy"]}


def main() -> None:
    args = parse_arguments(__doc__, default_rounds=5)
    print("| Server | Tool | Its k/s | Server busy | runoff's k/s | Server busy | Ratio | For a busy second |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    for case, tool_command in COMPARISONS:
        subjects = (
            partial(measure_with_tool, args.runoff, case, tool_command),
            partial(measure_with_runoff, args.runoff, case),
        )
        tool_samples, runoff_samples = run_interleaved(args.rounds, *subjects)
        cells = [case.replace("--set ", "").replace("--runtime ", "on "), tool_command.split()[0]]
        cells += [
            f"{compute_median(samples, 'throughput') / 1e3:.0f} | {compute_median(samples, 'server_busy'):.0%}"
            for samples in (tool_samples, runoff_samples)
        ]
        cells += [
            format_ratio(runoff_samples, tool_samples, metric)
            for metric in ("throughput", "requests_per_client_second")
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    fixed_rate_samples = [
        measure_with_runoff(args.runoff, "net/http --runtime tokio --set rate=20k") for _ in range(args.rounds)
    ]
    send_delay_us = compute_median(fixed_rate_samples, "send_delay") / 1e3
    print(f"\np99 send delay at 20,000 requests/s, median trial: {send_delay_us:.0f} µs")


if __name__ == "__main__":
    main()
