#!/usr/bin/env python3
"""Counts how often a 20 s run at --margin 3 finds that a copy of the example axum server uses about 5% more CPU.

Needs `cargo build --release --workspace`.
"""

import shlex
import statistics

from common import parse_arguments
from external_servers import SERVER_PATH, run_comparison

# The default 500 hashes are about 42% of a request's CPU time, so 60 more add 5% to the total.
COPY_OPTIONS = "--hashes 560"


def main() -> None:
    args = parse_arguments(__doc__, default_rounds=20)
    copy_command = f"{shlex.quote(str(SERVER_PATH))} --port {{port}} {COPY_OPTIONS}"
    ratios = []
    seconds = []
    found_count = 0
    for seed in range(args.rounds):
        result = run_comparison(args.runoff, copy_command, seed, ["--budget", "19500ms", "--margin", "3"])
        seconds.append(result.elapsed_seconds)
        if row := result.rows_by_metric.get("cpu_per_op"):
            ratios.append(float(row["ratio"]))
            found_count += row["verdict"] == "worse"
        print(f"Found in {found_count} of {seed + 1} runs", flush=True)
    print(f"Median ratio {statistics.median(ratios):.3f}; the longest run took {max(seconds):.1f} s")


if __name__ == "__main__":
    main()
