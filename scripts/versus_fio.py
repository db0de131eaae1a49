#!/usr/bin/env python3
"""Compares direct reads on plain threads with fio, on one CPU and the working directory's disk. Needs fio."""

import json
import os
import tempfile
from functools import partial

from common import (
    MetricValues,
    capture_stdout,
    compute_median,
    format_ratio,
    measure_cell,
    parse_arguments,
    run_interleaved,
)

WORKER_CPU = min(os.sched_getaffinity(0))


def measure_with_fio(data_path: str, depth: int) -> MetricValues:
    fio_options = (
        f"--name=reads --size=64m --rw=randread --bs=4k --direct=1 --ioengine=psync --thread --numjobs={depth} "
        f"--cpus_allowed={WORKER_CPU} --time_based --runtime=500ms --gtod_reduce=1 "
        "--group_reporting --output-format=json"
    )
    report = json.loads(capture_stdout(["fio", *fio_options.split(), f"--filename={data_path}"]))
    return {"throughput": report["jobs"][0]["read"]["iops"]}


def measure_with_runoff(runoff: str, depth: int) -> MetricValues:
    case = f"fs/read-random --set cache=direct --set depth={depth} --runtime threads --cpus {WORKER_CPU}"
    return measure_cell(runoff, f"{case} --rounds 1 --trial-time 500ms")


def main() -> None:
    args = parse_arguments(__doc__, default_rounds=5)
    print("| Depth | fio, k/s | runoff, k/s | runoff over fio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory(dir=".") as directory:
        for depth in [1, 16]:
            fio_samples, runoff_samples = run_interleaved(
                args.rounds,
                partial(measure_with_fio, f"{directory}/data", depth),
                partial(measure_with_runoff, args.runoff, depth),
            )
            rates = " | ".join(
                f"{compute_median(samples, 'throughput') / 1e3:.1f}" for samples in (fio_samples, runoff_samples)
            )
            print(f"| {depth} | {rates} | {format_ratio(runoff_samples, fio_samples, 'throughput')} |")


if __name__ == "__main__":
    main()
