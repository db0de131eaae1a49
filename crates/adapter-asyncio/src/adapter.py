"""runoff's jobs on asyncio, with the standard library only. docs/protocol.md specifies the protocol.

As in the Rust trials, the main thread handles requests and reads the counters, and another runs the event loop.
"""

import asyncio
import ctypes
import json
import multiprocessing
import os
import platform
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Proof = tuple[int, int]  # The operation count and the checksum.
Board = tuple[int, int, int, int]  # Bit masks: all columns, then those attacked vertically and on each diagonal.
U64_MASK = 2**64 - 1


class UnsupportedError(Exception):
    pass


def mix_bits(number: int) -> int:
    bits = (number + 0x9E3779B97F4A7C15) & U64_MASK
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & U64_MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & U64_MASK
    return bits ^ (bits >> 31)


class TrialState:
    """The state that the batches of one trial share."""

    def __init__(self, start_message: Json) -> None:
        self.case: Json = start_message["case"]
        self.params: Json = self.case["params"]
        self.retained_tasks: list[asyncio.Task[None]] = []
        self.pool: Executor | None = None
        self.pool_cpu_ns = 0

    def get_seconds(self, name: str) -> float:
        return float(self.params[name]) / 1e9


async def run_spawn(trial: TrialState) -> Proof:
    """The `spawner` parameter has no effect, because asyncio.run wraps its coroutine in a task."""

    async def return_number(number: int) -> int:
        return number

    async def yield_and_return_number(number: int) -> int:
        await asyncio.sleep(0)
        return number

    body = yield_and_return_number if trial.params["suspend"] == "yes" else return_number
    tasks = [asyncio.create_task(body(number + 1)) for number in range(trial.params["tasks"])]
    return len(tasks), sum([await task for task in tasks])


async def run_idle(trial: TrialState) -> Proof:
    sleeping_count = 0

    async def sleep_one_hour() -> None:
        nonlocal sleeping_count
        sleeping_count += 1
        await asyncio.sleep(3600)

    trial.retained_tasks = [asyncio.create_task(sleep_one_hour()) for _ in range(trial.params["tasks"])]
    await asyncio.sleep(0)
    return sleeping_count, sum(task.done() for task in trial.retained_tasks)


def generate_moves(board: Board) -> Iterator[Board]:
    all_columns, columns, rising, falling = board
    safe = all_columns & ~(columns | rising | falling)
    while safe:
        queen = safe & -safe
        safe ^= queen
        yield all_columns, columns | queen, (rising | queen) << 1, (falling | queen) >> 1


def count_solutions(board: Board) -> int:
    return 1 if board[1] == board[0] else sum(map(count_solutions, generate_moves(board)))


def solve_in_pool(board: Board) -> tuple[int, int]:
    """Returns the solution count and the CPU time in ns, which the trial's clock excludes if this is a pool process."""
    start_ns = time.process_time_ns()
    return count_solutions(board), time.process_time_ns() - start_ns


async def run_fork_join(trial: TrialState) -> Proof:
    async def join_tasks(tasks: list[asyncio.Task[Proof]], own_ops: int) -> Proof:
        proofs = [await task for task in tasks]
        return own_ops + sum(ops for ops, _ in proofs), sum(solution_count for _, solution_count in proofs)

    async def solve_board(board: Board, split_depth: int) -> Proof:
        if split_depth > 0:
            return await join_tasks(
                [asyncio.create_task(solve_board(move, split_depth - 1)) for move in generate_moves(board)], 1
            )
        if trial.pool is None:
            return 1, count_solutions(board)
        solution_count, cpu_ns = await asyncio.get_running_loop().run_in_executor(trial.pool, solve_in_pool, board)
        trial.pool_cpu_ns += cpu_ns if isinstance(trial.pool, ProcessPoolExecutor) else 0
        return 1, solution_count

    empty_board = ((1 << trial.params["queens"]) - 1, 0, 0, 0)
    active_roots = trial.params.get("roots", "all")
    roots = range(trial.case["workers"] if active_roots == "all" else active_roots)
    return await join_tasks([asyncio.create_task(solve_board(empty_board, trial.params["split"])) for _ in roots], 0)


async def run_chess(trial: TrialState) -> Proof:
    unit_seconds = trial.get_seconds("unit")

    async def play_game() -> int:
        completed_moves = 0
        for _ in range(trial.params["moves"]):
            move_end_time = time.monotonic() + 5 * unit_seconds
            while time.monotonic() < move_end_time:
                pass
            await asyncio.sleep(55 * unit_seconds)
            completed_moves += time.monotonic() >= move_end_time + 55 * unit_seconds
        return completed_moves

    boards = range(trial.params["boards"])
    if trial.params["mode"] == "concurrent":
        return 1, sum(await asyncio.gather(*(play_game() for _ in boards)))
    return 1, sum([await play_game() for _ in boards])


async def serve_orders(trial: TrialState) -> tuple[int, bool]:
    """Returns the served orders as decimal digits, and whether any event was over two time units late."""
    mode = trial.params["mode"]
    unit_seconds = trial.get_seconds("unit")
    start_time = time.monotonic()
    served: list[int] = []
    late_flags: list[bool] = []

    def record_lateness(scheduled_units: int) -> None:
        late_flags.append(time.monotonic() > start_time + unit_seconds * (scheduled_units + 2))

    async def cook_order(order: int) -> None:
        units = (8, 3, 16)[order - 1]
        if mode == "blocking":
            time.sleep(unit_seconds * units)
        else:
            await asyncio.sleep(unit_seconds * units)
        served.append(order)
        record_lateness(units)

    if mode in ("sequential", "forgotten"):
        await cook_order(1)
        second_order = cook_order(2)
        if mode == "sequential":
            await second_order
        await cook_order(3)
    else:
        trial.retained_tasks = [asyncio.create_task(cook_order(order)) for order in (1, 2, 3)]
        if mode == "cancelled":
            await asyncio.sleep(10 * unit_seconds)
            trial.retained_tasks[2].cancel()
            record_lateness(10)
        if mode != "abandoned":
            await asyncio.wait(trial.retained_tasks)
    return int("".join(map(str, [0, *served]))), any(late_flags)


async def run_kitchen(trial: TrialState) -> Proof:
    """As in the Rust job, a service whose sequence was changed by a stall is retried for up to 5 s."""
    digits, is_late = await serve_orders(trial)
    expected_digits = {"concurrent": 213, "cancelled": 21}.get(trial.params["mode"], digits)
    deadline = time.monotonic() + 5
    while digits != expected_digits and is_late and time.monotonic() < deadline:
        digits, is_late = await serve_orders(trial)
    return 1, digits


async def run_crawl(trial: TrialState) -> Proof:
    real, placeholder, broken, timed_out = range(4)
    params = trial.params
    seed = mix_bits(trial.case["seed"])

    async def simulate_fetch(site: int) -> int:
        random = mix_bits(seed ^ site)
        await asyncio.sleep(trial.get_seconds("delay") * (mix_bits(random) % 2001) / 1000)
        return broken if 1 <= random % 100 <= 3 else placeholder if 4 <= random % 100 <= 23 else real

    async def fetch_page(site: int, timeout: float) -> int:
        reader, writer = await asyncio.open_connection(*split_address(trial.case["back_end"]))
        writer.write(f"GET /{site} HTTP/1.1\r\nHost: site{site}.test\r\nConnection: close\r\n\r\n".encode())
        try:
            page = await asyncio.wait_for(reader.read(), timeout)
        except asyncio.TimeoutError:
            return timed_out
        finally:
            writer.close()
        if not page.startswith(b"HTTP/1.1 200 "):
            return broken
        return placeholder if b"This site is under construction" in page else real

    async def fetch_with_retry(site: int) -> int:
        """As in the Rust job, a responsive site that times out is fetched again with twice the timeout."""
        timeout = trial.get_seconds("timeout")
        is_responsive = mix_bits(seed ^ site) % 100 != 0
        while (page := await fetch_page(site, timeout)) == timed_out and is_responsive and timeout <= 2:
            timeout *= 2
        return page

    sites = iter(range(params["sites"]))
    visit_site = simulate_fetch if params["simulated"] == "yes" else fetch_with_retry

    async def crawl_sites() -> list[int]:
        return [mix_bits(site << 2 | await visit_site(site)) for site in sites]

    concurrency = 1 if params["mode"] == "sequential" else min(params["limit"] or params["sites"], params["sites"])
    checksums = [
        checksum
        for task_checksums in await asyncio.gather(*(crawl_sites() for _ in range(concurrency)))
        for checksum in task_checksums
    ]
    return len(checksums), sum(checksums)


async def start_echo_server(trial: TrialState, listen: str) -> str:
    async def echo_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if not writer.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY):
                exit_with_error("failed", "the server's socket does not have TCP_NODELAY")
            while data := await reader.read(trial.params["size"]):
                writer.write(data)
                await writer.drain()
        except ConnectionError:
            pass  # The load generator detects and counts the failed request.
        writer.close()

    server = await asyncio.start_server(echo_connection, *split_address(listen), backlog=4096)
    return f"{listen.rpartition(':')[0]}:{server.sockets[0].getsockname()[1]}"


JOBS: dict[str, Callable[[TrialState], Coroutine[None, None, Proof]]] = {
    "task/spawn": run_spawn,
    "task/idle": run_idle,
    "cpu/fork-join": run_fork_join,
    "scenario/chess": run_chess,
    "scenario/kitchen": run_kitchen,
    "scenario/crawl": run_crawl,
}


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def send_response(kind: str, value: object) -> None:
    print(json.dumps({kind: value}), flush=True)


def exit_with_error(kind: str, reason: str) -> None:
    send_response(kind, reason)
    os._exit(1)


def set_parent_death_signal() -> None:
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG


def read_proc_field(file_name: str, key: str) -> int:
    lines = Path("/proc/self", file_name).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key))


class UsageMeter:
    """The resource usage of the process between two calls of `read_usage`, excluding the calling thread."""

    def __init__(self, trial: TrialState) -> None:
        self.trial = trial
        self.last_counters = (0, 0)

    def read_usage(self) -> Json:
        time.sleep(0.0002)  # The kernel updates a running thread's CPU time only at its next tick.
        process_usage, thread_usage = (
            resource.getrusage(scope) for scope in (resource.RUSAGE_SELF, resource.RUSAGE_THREAD)
        )
        cpu_ns = time.process_time_ns() - time.thread_time_ns() + self.trial.pool_cpu_ns
        switches = process_usage.ru_nvcsw + process_usage.ru_nivcsw - thread_usage.ru_nvcsw - thread_usage.ru_nivcsw
        previous_cpu_ns, previous_switches = self.last_counters
        self.last_counters = (cpu_ns, switches)
        return {
            "cpu_ns": max(0, cpu_ns - previous_cpu_ns),
            "switches": max(0, switches - previous_switches),
            "peak_memory": read_proc_field("status", "VmHWM:") * 1024,
            "threads": read_proc_field("status", "Threads:") - 1,
        }


def prepare_trial(start_message: Json) -> TrialState:
    if sys.platform != "linux":
        raise UnsupportedError("the asyncio adapter needs Linux")
    set_parent_death_signal()
    os.sched_setaffinity(0, start_message["setup"]["cpus"])
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    trial = TrialState(start_message)
    worker_count = start_message["case"]["workers"]
    cpu_setting = start_message["setup"]["settings"]["cpu"]
    if start_message["job"] != "cpu/fork-join" and worker_count > 1:
        raise UnsupportedError("an asyncio loop has one thread")
    if start_message["job"] in ("task/spawn", "task/idle") and trial.params.get("size"):
        raise UnsupportedError("a coroutine cannot hold bytes in itself, only a reference to them")
    if cpu_setting == "threads":
        trial.pool = ThreadPoolExecutor(worker_count)
    elif cpu_setting == "processes":
        trial.pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork"), set_parent_death_signal)
        trial.pool.submit(int).result()  # Forks now, while this is the only thread.
    return trial


def serve_requests(start_message: Json) -> None:
    trial = prepare_trial(start_message)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    meter = UsageMeter(trial)

    async def time_batches(batch_count: int) -> Json:
        job = JOBS[start_message["job"]]
        start_ns = time.perf_counter_ns()
        proofs = [await job(trial) for _ in range(batch_count)]
        elapsed_ns = time.perf_counter_ns() - start_ns
        ops, checksum = map(sum, zip(*proofs, strict=True))
        return {"elapsed_ns": elapsed_ns, "ops": ops, "checksum": checksum & U64_MASK}

    def take_sample(batch_count: int) -> Json:
        meter.read_usage()
        return asyncio.run_coroutine_threadsafe(time_batches(batch_count), loop).result() | meter.read_usage()

    servers = [start_echo_server(trial, start_message["listen"])] if start_message["job"] == "net/echo" else []
    send_response("ok", {"addresses": [asyncio.run_coroutine_threadsafe(server, loop).result() for server in servers]})
    for request in map(json.loads, sys.stdin):
        if request == "mark":
            send_response("ok", meter.read_usage())
        elif request == "hold":
            initial_kib = read_proc_field("smaps_rollup", "Anonymous:")
            result = take_sample(1)
            result["memory_growth"] = max(0, read_proc_field("smaps_rollup", "Anonymous:") - initial_kib) * 1024
            time.sleep(0.01)
            send_response("ok", result | {"idle_cpu": meter.read_usage()["cpu_ns"] / 1e7})
        else:
            send_response("ok", take_sample(request["run"]["batches"]))


def describe_adapter() -> Json:
    facts = {
        "Scheduler": "one event loop; cpu=threads and cpu=processes move CPU work to a pool of one for each worker",
        "I/O driver": "epoll, through selectors; timers round up to 1 ms",
        "Timer slack": "applies: it sleeps by epoll's timeout",
        "Main future": "a task like any other",
        "Status": "Python's standard library",
        "Dropping a handle": "the task may be collected before it ends",
        "Ecosystem": "aiohttp, FastAPI, asyncpg",
    }
    runtime = {
        "runtime": "asyncio",
        "crates": [{"label": platform.python_implementation(), "text": platform.python_version()}],
        "facts": [{"label": label, "text": text} for label, text in facts.items()],
        "caveats": ["asyncio's results include the cost of Python itself, and not only of its event loop."],
    }
    return {
        "protocol": 1,
        "jobs": [*JOBS, "net/echo"],
        "runtimes": [runtime],
        "settings": {"cpu": ["loop", "threads", "processes"]},
        "variants": {"cpu/fork-join": ["cpu=threads", "cpu=processes"]},
    }


if __name__ == "__main__":
    try:
        if sys.argv[-1] == "__describe":
            send_response("ok", describe_adapter())
        else:
            serve_requests(json.loads(sys.stdin.readline()))
    except UnsupportedError as reason:
        exit_with_error("unsupported", str(reason))
    except Exception as error:
        exit_with_error("failed", f"{type(error).__name__}: {error}")
    os._exit(0)
