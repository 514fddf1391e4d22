"""Interleaved timing at equal quality."""

import gc
import multiprocessing
import os
import statistics
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

_SHORTEST_TIMING = 0.05
#: A peer this many times slower than the fastest one is timed only once.
_FAR_BEHIND = 2
_LONG_RUN = 4


@dataclass
class Peer:
    #: Does the timed work. An ImportError from it means that the peer is not installed.
    run: Callable[[], Any]
    #: The least ratio of its time to ours that we aim for.
    target: float | None = None
    #: Given for a peer that may take minutes: a short run that imports and compiles what it needs.
    #: Its first real run is in a process that is stopped at the time limit; a long one is its last.
    rehearsal: Callable[[], Any] | None = None


@dataclass
class Workload:
    title: str
    ours: Callable[[], Any]
    peers: dict[str, Peer]
    #: From a run's result to one number, where lower is better. It is not timed.
    quality: Callable[[Any], float]
    #: How much worse than a peer's our quality may be, relatively.
    tolerance: float = 1e-6
    #: The least that the job must read, or compute; either gives a share of the machine's rate.
    bytes_read: float = 0
    flops: float = 0
    #: The threads that our run can use.
    threads: int = field(default_factory=lambda: os.cpu_count() or 1)
    #: Ends what was set up for the runs, such as a cluster.
    close: Callable[[], None] = lambda: None


@dataclass
class Measurement:
    """The figures of a workload that has no peers, and has measured itself once."""

    title: str
    figures: dict[str, float]


Maker = Callable[[], Workload | Measurement]
WORKLOADS: dict[str, Maker] = {}


def workload(name: str) -> Callable[[Maker], Maker]:
    """Register a function that makes the data and describes the runs."""

    def register(make: Maker) -> Maker:
        WORKLOADS[name] = make
        return make

    return register


def reference_file(name: str) -> Path:
    folder = os.environ.get("PRSPEC_REFERENCE_DATA")
    if not folder:
        raise FileNotFoundError("PRSPEC_REFERENCE_DATA does not name the folder of public data")
    return Path(folder) / name


@dataclass
class Machine:
    #: Bytes a second, by the number of threads that read.
    bandwidth: dict[int, float]
    #: Float64 operations a second on one core.
    gemm: float

    def __str__(self) -> str:
        rates = ", ".join(f"{rate / 1e9:.0f} GB/s on {n}" for n, rate in self.bandwidth.items())
        return f"Machine: reads {rates} threads; GEMM {self.gemm / 1e9:.0f} GFLOP/s a core"


def measure_machine() -> Machine:
    from threadpoolctl import threadpool_limits

    data, square, bandwidth = np.ones(50_000_000), np.ones((1200, 1200)), {}
    with threadpool_limits(1):
        for count in sorted({1, os.cpu_count() or 1}):
            parts = np.array_split(data, count)
            with ThreadPoolExecutor(count) as pool:
                best = min(_time(lambda p=parts: [*pool.map(np.dot, p, p)])[0] for _ in range(5))
            bandwidth[count] = data.nbytes / best
        gemm = 2 * len(square) ** 3 / min(_time(lambda: square @ square)[0] for _ in range(3))
    return Machine(bandwidth, gemm)


def _time(run: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    start = time.perf_counter()
    for _ in range(repeats):
        result = run()
    return (time.perf_counter() - start) / repeats, result


def _settled_time(run: Callable[[], Any], guess: float) -> float:
    gc.collect()
    time.sleep(0.15)  # lets the last contestant's threads stop spinning
    return _time(run, max(1, int(_SHORTEST_TIMING / guess)))[0]


def _peak_memory(run: Callable[[], Any]) -> int:
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _within_limit(job: Workload, name: str, limit: float) -> tuple[float, float | None]:
    """The time and the quality of one run, or `limit` and None. Only a process can be stopped."""
    peer = job.peers[name]
    assert peer.rehearsal is not None
    peer.rehearsal()
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def timed() -> None:
        seconds, result = _time(peer.run)
        sender.send(seconds)
        sender.send(float(job.quality(result)))

    process = context.Process(target=timed)
    process.start()
    sender.close()  # so that a peer that crashes is an error here, and not a slow peer
    try:
        return (receiver.recv(), receiver.recv()) if receiver.poll(limit) else (limit, None)
    finally:
        process.kill()
        process.join()


def run(
    name: str, rounds: int, machine: Machine, skipped: list[str], limit: float
) -> dict[str, Any]:
    try:
        job = WORKLOADS[name]()
    except (ImportError, FileNotFoundError) as error:
        return {"title": name, "skipped": str(error), "peers": {}}
    if isinstance(job, Measurement):
        return {"title": job.title, "figures": job.figures, "peers": {}}
    with closing(job):
        job.peers = {peer: entry for peer, entry in job.peers.items() if peer not in skipped}
        return _compared(job, rounds, machine, limit)


def _compared(job: Workload, rounds: int, machine: Machine, limit: float) -> dict[str, Any]:
    runs = {"prspec": job.ours} | {peer: entry.run for peer, entry in job.peers.items()}
    job.ours()
    first, missing = {}, []
    qualities: dict[str, Any] = {}
    limited = {peer for peer, entry in job.peers.items() if entry.rehearsal}
    for contestant, function in runs.items():  # also warms each one up
        try:
            if contestant in limited:
                first[contestant], qualities[contestant] = _within_limit(job, contestant, limit)
                continue
            first[contestant], result = _time(function)
            qualities[contestant] = float(job.quality(result))
        except ImportError:
            missing.append(contestant)
    fastest = min((first[peer] for peer in job.peers if peer in first), default=0)
    limited = {peer for peer in limited & first.keys() if first[peer] > min(_LONG_RUN, limit / 2)}
    # Warming up means nothing beside a run of many seconds, so that run counts.
    times = {
        name: [seconds] if seconds > _LONG_RUN or name in limited else []
        for name, seconds in first.items()
    }
    for _ in range(rounds):
        for contestant, seconds in times.items():
            aimed_at = contestant == "prspec" or job.peers[contestant].target
            wanted = aimed_at or not seconds or seconds[0] < _FAR_BEHIND * fastest
            if wanted and len(seconds) < rounds and contestant not in limited:
                seconds.append(_settled_time(runs[contestant], first[contestant]))
    ours, quality = times.pop("prspec"), qualities["prspec"]
    seconds = statistics.median(ours)
    peers = {}
    for peer, theirs in times.items():
        ratios = [their / our for their, our in zip(theirs, ours, strict=False)]
        peers[peer] = {
            "seconds": statistics.median(theirs),
            "ratio": statistics.median(ratios),
            "spread": [min(ratios), max(ratios)],
            "target": job.peers[peer].target,
            "quality": qualities[peer],
            "stopped": qualities[peer] is None,
            "equal_quality": qualities[peer] is None
            or quality <= qualities[peer] + job.tolerance * abs(qualities[peer]),
        }
    bandwidth = machine.bandwidth[1 if job.threads == 1 else max(machine.bandwidth)]
    return {
        "title": job.title,
        "seconds": seconds,
        "quality": quality,
        "peak_bytes": _peak_memory(job.ours),
        "bandwidth_share": job.bytes_read / seconds / bandwidth,
        "gemm_share": job.flops / seconds / (machine.gemm * job.threads),
        "peers": peers,
        "missing": missing,
    }


def describe(name: str, result: dict[str, Any]) -> str:
    if "skipped" in result:
        return f"\n{name}: skipped ({result['skipped']})"
    if "figures" in result:
        figures = (f"  {key:46}{value:12.8g}" for key, value in result["figures"].items())
        return "\n".join([f"\n{name}: {result['title']}", *figures])
    shares = {"bandwidth": result["bandwidth_share"], "GEMM rate": result["gemm_share"]}
    lines = [
        f"\n{name}: {result['title']}",
        f"  {'prspec':26}{result['seconds'] * 1000:10.2f} ms  quality {result['quality']:.9g}, "
        f"peak {result['peak_bytes'] / 1e6:.1f} MB"
        + "".join(f", {share:.0%} of {limit}" for limit, share in shares.items() if share),
    ]
    for peer, entry in result["peers"].items():
        if entry["stopped"]:
            lines.append(
                f"  {peer:26}stopped at {entry['seconds']:g} s, over {int(entry['ratio'])}x"
            )
            continue
        low, high = entry["spread"]
        target = entry["target"]
        verdict = (
            f", target {target}x {'met' if entry['ratio'] >= target else 'MISSED'}"
            if target
            else ""
        )
        lines.append(
            f"  {peer:26}{entry['seconds'] * 1000:10.2f} ms  {entry['ratio']:.2f}x "
            f"({low:.2f} to {high:.2f}){verdict}, quality {entry['quality']:.9g}"
            + ("" if entry["equal_quality"] else "  OURS IS WORSE")
        )
    return "\n".join(lines + [f"  {peer:26}not installed" for peer in result["missing"]])
