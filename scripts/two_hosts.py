#!/usr/bin/env python3
"""Tests --load-host through a real OpenSSH server, between two network namespaces that it creates.

Needs root, iproute2, openssh-server and openssh-client.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from common import capture_stdout, parse_arguments, read_summary

LOCAL_NAMESPACE, REMOTE_NAMESPACE = (f"runoff-{side}-{os.getpid()}" for side in ("local", "remote"))
LOCAL_ADDRESS = "192.0.2.1"
REMOTE_ADDRESS = "192.0.2.2"
HOST_ALIAS = "load-box"
WAIT_TIMEOUT_SECONDS = 90


def run_ip(options: str) -> str:
    return capture_stdout(["ip", *options.split()])


def wait_until(description: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"timed out waiting for {description}")
        time.sleep(0.05)


def list_command_lines(namespace: str) -> list[str]:
    lines = []
    for pid in run_ip(f"netns pids {namespace}").split():
        try:
            lines.append(Path(f"/proc/{pid}/cmdline").read_text())
        except OSError:
            continue  # The process has exited.
    return lines


def list_remote_generators() -> list[str]:
    return [line for line in list_command_lines(REMOTE_NAMESPACE) if "__load" in line]


def remove_namespace(namespace: str) -> None:
    """Kills the processes in `namespace`, all of which this script started, and deletes it."""
    subprocess.run(["kill", "-9", *run_ip(f"netns pids {namespace}").split()], capture_output=True)
    run_ip(f"netns del {namespace}")


def create_network(stack: ExitStack) -> None:
    for namespace in (LOCAL_NAMESPACE, REMOTE_NAMESPACE):
        run_ip(f"netns add {namespace}")
        stack.callback(remove_namespace, namespace)
    run_ip(f"link add veth0 netns {LOCAL_NAMESPACE} type veth peer name veth0 netns {REMOTE_NAMESPACE}")
    for namespace, address in ((LOCAL_NAMESPACE, LOCAL_ADDRESS), (REMOTE_NAMESPACE, REMOTE_ADDRESS)):
        run_ip(f"-n {namespace} address add {address}/24 dev veth0")
        run_ip(f"-n {namespace} link set veth0 up")
        run_ip(f"-n {namespace} link set lo up")


def start_sshd(directory: Path) -> None:
    """Also writes an `ssh` wrapper for this server to `directory`, so that the user's SSH files are not read."""
    for key in ("host", "user"):
        capture_stdout(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(directory / key)])
    (directory / "known").write_text(f"{REMOTE_ADDRESS} {(directory / 'host.pub').read_text()}")
    (directory / "server").write_text(
        f"ListenAddress {REMOTE_ADDRESS}\nHostKey {directory}/host\nAuthorizedKeysFile {directory}/user.pub\n"
        "StrictModes no\nPasswordAuthentication no\nPidFile none\nUsePAM yes\n"
    )
    (directory / "client").write_text(
        f"Host {HOST_ALIAS}\nHostName {REMOTE_ADDRESS}\n"
        f"IdentityFile {directory}/user\nUserKnownHostsFile {directory}/known\n"
    )
    (directory / "ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {shlex.quote(f"{directory}/client")} "$@"\n'
    )
    (directory / "ssh").chmod(0o755)
    Path("/run/sshd").mkdir(exist_ok=True)
    run_ip(f"netns exec {REMOTE_NAMESPACE} /usr/sbin/sshd -f {directory}/server")
    wait_until("sshd", lambda: ":22 " in run_ip(f"netns exec {REMOTE_NAMESPACE} ss -ltn"))


def start_run(runoff: str, directory: Path, name: str, options: str) -> "subprocess.Popen[bytes]":
    remote_options = ["--load-host", HOST_ALIAS, "--load-binary", runoff, "--out", str(directory / name)]
    environment = os.environ | {"PATH": f"{directory}:{os.environ['PATH']}"}
    command = ["ip", "netns", "exec", LOCAL_NAMESPACE]
    command += [runoff, "run", *options.split(), "--rounds", "1", *remote_options]
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def assert_condition(description: str, is_met: bool) -> None:
    print(f"{description} ... {'ok' if is_met else 'FAILED'}", flush=True)
    if not is_met:
        raise SystemExit(1)


def is_redacted(directory: Path) -> bool:
    return not any(secret in file.read_text() for file in directory.iterdir() for secret in (HOST_ALIAS, "192.0.2."))


def main() -> None:
    runoff = str(Path(parse_arguments(__doc__, default_rounds=1).runoff).resolve())
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        create_network(stack)
        start_sshd(directory)

        jobs = "net/echo net/udp mixed/service scenario/crawl --set sites=50 --set rate=1000"
        assert_condition(
            "a run with a remote generator succeeds",
            start_run(runoff, directory, "complete", f"{jobs} --runtime smol").wait() == 0,
        )
        cells = [row for row in read_summary(directory / "complete") if row["primary"] == "true"]
        assert_condition("every cell has a value", len(cells) == 4 and all(cell["value"] for cell in cells))
        packet_count = int(run_ip(f"netns exec {REMOTE_NAMESPACE} cat /sys/class/net/veth0/statistics/tx_packets"))
        assert_condition("the load crossed the link", packet_count > 1000)
        assert_condition("the run's files contain no host name or address", is_redacted(directory / "complete"))

        run = start_run(runoff, directory, "disconnected", "net/echo --set rate=1000 --set duration=2s --runtime smol")
        wait_until("the load", lambda: run_ip(f"netns exec {REMOTE_NAMESPACE} ss -tn").count("ESTAB") > 60)
        run_ip(f"-n {REMOTE_NAMESPACE} link set veth0 down")
        assert_condition("a lost connection stops the run", run.wait() == 2)
        cell = read_summary(directory / "disconnected")[0]
        assert_condition(
            "the run can be resumed, and no cell failed", cell["status"] != "failed" and "--resume" in cell["warning"]
        )
        assert_condition("the run's files contain no host name or address", is_redacted(directory / "disconnected"))
        assert_condition("no local process remains", not list_command_lines(LOCAL_NAMESPACE))
        wait_until("the remote generator to exit", lambda: not list_remote_generators())

        assert_condition(
            "an unreachable host is rejected", start_run(runoff, directory, "unreachable", "net/echo").wait() == 2
        )
        assert_condition("the rejected run writes no files", not (directory / "unreachable").exists())


if __name__ == "__main__":
    main()
