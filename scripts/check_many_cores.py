#!/usr/bin/env python3
"""Runs every job on every runtime in an emulated machine with 8 cores, as an ordinary user.

Each job runs on its largest worker count: 8, or 7 beside a load generator. The gateway also runs on 4 workers, where
the generator and the mock backend have several threads. It checks behaviour only; timings under emulation mean
nothing. Needs Debian's qemu-system-x86, busybox-static, cpio and e2fsprogs, and downloads Debian's kernel.
"""

import argparse
import collections
import csv
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
CORE_COUNT = 8
GENERATOR_JOBS = ("net/", "web/", "mixed/service", "mixed/log")
CASE_OVERRIDES: dict[str, dict[str, object]] = {
    "net/echo": {"balance": "skewed"},
    "web/hello": {"balance": "reuseport", "tls": "yes"},
    "web/gateway": {"workers": [CORE_COUNT // 2, CORE_COUNT - 1], "reads": 30, "downloads": 20},
}
# glommio runs no task if its preempt timer expires during the system call that arms it. The job's usual 100 µs is
# shorter than an emulated system call, so it is scaled too.
STARVATION_RUNTIMES = (
    "tokio tokio-local async-std smol glommio:latency_queue=0s glommio:latency_queue=10ms monoio compio threads"
)
TIMEOUT_SECONDS = 3600
CSV_MARKER = "summary.csv:"
# The reasons that come from a runtime or a job. Any other would be a failure to use the machine.
EXPECTED_UNSUPPORTED = re.compile(r"monoio|thread|bridge|for the blocking pool")

INIT_SCRIPT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
for spec in proc:/proc sysfs:/sys devtmpfs:/dev tmpfs:/tmp; do mount -t "${{spec%:*}}" none "${{spec#*:}}"; done
ip link set lo up
until mount /dev/nvme0n1 /home 2>/dev/null; do sleep 1; done
chown 1000 /home
for suite in /suites/*; do
    su tester -c "cd /home && runoff run --suite $suite --quick --rounds 1 --budget 1h --out out >/dev/null" 2>&1 | cat
    sed 's/^/{CSV_MARKER}/' /home/out/summary.csv
    rm -r /home/out
done
poweroff -f
"""


def format_suites(job_filter: str) -> list[str]:
    """Adapts the tests' first minimal case of each job to the guest's cores and speed, as a suite of its own."""
    tiny_text = (REPOSITORY_ROOT / "crates/runoff/tests/cli/tiny.toml").read_text()
    cases = {case["job"]: case for case in reversed(tomllib.loads(tiny_text.replace("\nWORKERS", ""))["case"])}
    suites = []
    for job, case in cases.items():
        case = {key: value[0] if isinstance(value, list) else value for key, value in case.items()}
        if not job.startswith("scenario/"):
            case["workers"] = CORE_COUNT - job.startswith(GENERATOR_JOBS)
        if "connections" in case:
            case |= {"connections": max(case["connections"], 2 * CORE_COUNT), "duration": "200ms", "rate": 100}
        case |= CASE_OVERRIDES.get(job, {})
        lines = ['bodies = "shared"', "[[case]]", *(f"{key} = {json.dumps(value)}" for key, value in case.items())]
        if job == "mixed/starvation":
            lines.insert(0, f"runtimes = {json.dumps(STARVATION_RUNTIMES.split())}")
        if job_filter in job:
            suites.append("\n".join(lines))
    return suites


def download_kernel(directory: Path) -> Path:
    dependencies = subprocess.check_output(["apt-cache", "depends", "linux-image-cloud-amd64"], text=True)
    package = re.findall(r"Depends: (linux-image-\S+)", dependencies)[0]
    subprocess.run(["apt-get", "download", "-qq", package], cwd=directory, check=True)
    subprocess.run(["dpkg-deb", "--extract", next(directory.glob("*.deb")), directory / "kernel"], check=True)
    return next(directory.glob("kernel/boot/vmlinuz*"))


def build_initramfs(directory: Path, runoff: Path, suites: list[str]) -> Path:
    root = directory / "root"
    for name in ["bin", "dev", "etc", "home", "proc", "suites", "sys", "tmp"]:
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox") or sys.exit("install busybox-static"), root / "bin/busybox")
    shutil.copy(runoff, root / "bin/runoff")
    for library in re.findall(r"/\S+", subprocess.check_output(["ldd", runoff], text=True)):
        destination = root / library.lstrip("/")
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, destination)
    (root / "etc/passwd").write_text("tester:x:1000:1000::/home:/bin/sh\n")
    for index, suite in enumerate(suites):
        (root / f"suites/{index}.toml").write_text(suite)
    (root / "init").write_text(INIT_SCRIPT)
    (root / "init").chmod(0o755)
    subprocess.run("find . | cpio --quiet --create --format=newc >../initramfs", shell=True, cwd=root, check=True)
    return directory / "initramfs"


def run_guest(directory: Path, runoff: Path, suites: list[str]) -> list[dict[str, str]]:
    """Boots the guest, prints its console, and returns the primary rows of its summary."""
    disk = directory / "disk"
    subprocess.run(["mkfs.ext4", "-q", disk, "4G"], check=True, stdout=subprocess.DEVNULL)
    command = [
        *["timeout", "--foreground", str(TIMEOUT_SECONDS), "qemu-system-x86_64"],
        *["-cpu", "Westmere", "-smp", str(CORE_COUNT), "-m", "6G", "-nic", "none", "-nographic", "-no-reboot"],
        *["-kernel", str(download_kernel(directory)), "-initrd", str(build_initramfs(directory, runoff, suites))],
        *["-drive", f"file={disk},format=raw,if=none,id=home", "-device", "nvme,drive=home,serial=home"],
        *["-append", "console=ttyS0 quiet panic=-1 mitigations=off"],
    ]
    csv_lines = []
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as guest:
        for line in guest.stdout or []:
            if line.startswith(CSV_MARKER):
                csv_lines.append(line.removeprefix(CSV_MARKER))
            else:
                print(line, end="", file=sys.stderr)
    return [row for row in csv.DictReader(csv_lines) if row["primary"] == "true"]


def is_failure(cell: dict[str, str]) -> bool:
    """An emulated server is slow, so a cell may be invalid. It still needs a verified value."""
    if cell["status"] == "unsupported":
        return not EXPECTED_UNSUPPORTED.search(cell["reason"])
    return cell["status"] == "failed" or not cell["value"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runoff", type=Path, default=REPOSITORY_ROOT / "target/release/runoff")
    parser.add_argument("filter", nargs="?", default="", help="part of the names of the jobs to run")
    args = parser.parse_args()
    suites = format_suites(args.filter)
    with tempfile.TemporaryDirectory() as directory:
        cells = run_guest(Path(directory), args.runoff.resolve(), suites)
    failures = [cell for cell in cells if is_failure(cell)]
    for cell in failures:
        print(f"{cell['case']} on {cell['runtime']}: {cell['status']}: {cell['reason']}")
    job_count = len({cell["job"] for cell in cells})
    print(f"{job_count} jobs, {len(cells)} cells: {dict(collections.Counter(cell['status'] for cell in cells))}")
    sys.exit(1 if failures or job_count != len(suites) else 0)


if __name__ == "__main__":
    main()
