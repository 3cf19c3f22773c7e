"""How each kind of workload is measured."""

import json
import os
import signal
import struct
import subprocess
import time
from dataclasses import replace
from typing import Callable

from bed import Bed
from contest import Contest
from loads import run_load
from machine import BUILD, kernel_megabytes, output_of, wait_for_quiet
from model import Figures

HOLD_SECONDS = 3600
# Closed flows linger, and new ones are reviewed, for a few seconds.
SETTLE_SECONDS = 6
ADOPTIONS = 3
SERVICES, BACKENDS_EACH = 1000, 10
BACKLOG = "bare packets, with a backlog"
STOPPED_SECONDS, RUNNING_SECONDS = 0.006, 0.001
METRICS = "127.0.0.1:9100"


def alternate(contest: Contest) -> None:
    beds, held = {}, contest.workload.held
    for contender in contest.workload.contenders.split():
        with contest.attempt(contender):
            bed = contest.bed(contender)
            if held and bed.pids:
                arguments = bed.address, bed.port, held, HOLD_SECONDS, 0
                bed.hold("client", BUILD / "load", "hold", *arguments)
            bed.freeze()
            beds[contender] = bed
    contest.alternate(beds)


def open_in_crowd(bed: Bed, wanted: int) -> Figures:
    """The daemon must still count every one on the kernel lane."""
    if (running := bed.status("crowd")["lanes"]["kernel"]) != wanted:
        raise RuntimeError(f"{running} connections are open, and not {wanted}")
    return {"open": wanted}


def fill(bed: Bed, count: int) -> None:
    seen = json.loads(bed.hold("crowd", BUILD / "crowd", "hold", count, HOLD_SECONDS))
    if seen["operations"] != count:
        raise RuntimeError(f"the backends saw {seen}")


def milliseconds(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return (time.monotonic() - start) * 1000


def million(contest: Contest) -> None:
    count = contest.workload.held
    empty = contest.bed()
    wait_for_quiet()
    before = kernel_megabytes()
    full = contest.bed()
    fill(full, count)
    time.sleep(SETTLE_SECONDS)
    figures = open_in_crowd(full, count) | full.memory()
    figures["kernel_mb"] = kernel_megabytes() - before
    figures["bytes_each"] = (figures["process_mb"] + figures["kernel_mb"]) * 1e6 / count
    contest.record("empty", 0, open_in_crowd(empty, 0) | empty.memory())
    contest.record("full", 0, figures)
    contest.alternate({"empty": empty, "full": full})
    for round in range(ADOPTIONS):
        took = milliseconds(lambda: full.end_daemon(signal.SIGKILL))
        took += milliseconds(full.start_daemon)
        contest.record("full", round, open_in_crowd(full, count) | {"adoption_ms": took})


def idle(contest: Contest) -> None:
    """A trial lasts one ProbeAfter, so it sees each connection probed once."""
    count, seconds = contest.workload.held, max(1, contest.workload.seconds)
    beds = {"empty": contest.bed()}
    alone = beds["empty"].memory()  # before other daemons share its libraries
    beds |= {"not probing": contest.bed(), f"ProbeAfter {seconds:g}s": contest.bed()}
    empty, quiet, probing = beds.values()
    probing.penstock("set", "crowd", "ProbeAfter", f"{seconds:g}s")
    for bed in quiet, probing:
        fill(bed, count)
    time.sleep(max(SETTLE_SECONDS, seconds))
    for round in range(contest.workload.rounds):
        before = {label: bed.daemon_clock() for label, bed in beds.items()}
        time.sleep(seconds)
        for label, bed in beds.items():
            share = {"daemon_cores": 100 * (bed.daemon_clock() - before[label]) / seconds}
            contest.record(label, round, share | open_in_crowd(bed, 0 if bed is empty else count))
            contest.record(label, round, alone if bed is empty else bed.memory())


def scheduler(contest: Contest) -> None:
    """An injected SYN is delivered within the daemon's system call. Sampling parts the two."""
    bed, seconds = contest.bed(), contest.workload.seconds
    samples = bed.directory / "perf.data"
    sampler = "perf record -q --no-bpf-event --no-buildid --event cpu-clock --freq 999 -g".split()
    sampler += ["--tid", str(bed.pids[0]), "--output", str(samples), "--"]
    *others, own = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(bed.pids[0], {own})
    os.sched_setaffinity(0, others or {own})

    def hold_back(load: "subprocess.Popen[str]") -> Figures:
        """One generator cannot outrun the scheduler, so this lets work pile up as if it did."""
        while label == BACKLOG and load.poll() is None:
            bed.freeze()
            time.sleep(STOPPED_SECONDS)
            bed.thaw()
            time.sleep(RUNNING_SECONDS)
        return {}

    loads = {"bare packets": "packets", BACKLOG: "packets", "sockets": "connect"}
    for round, label, load in contest.turns(loads):
        with contest.attempt(label):
            workload = replace(contest.workload, load=load)
            figures = run_load(bed, workload, seconds, hold_back, within=sampler)
            script = output_of(["perf", "script", "--fields", "ip,sym", "--input", samples])
            stacks = script.strip().split("\n\n")
            if not (share := sum("net_rx_action" in stack for stack in stacks) / len(stacks)):
                raise RuntimeError("perf saw no delivery; it may lack the kernel's symbols")
            figures["forwarding_us"] = share * figures["daemon_us"]
            figures["decisions"] = 1e6 / figures["daemon_us"]
            figures["own_decisions"] = figures["decisions"] / (1 - share)
            contest.record(label, round, figures)


def many_services(multimax: int) -> str:
    lines = []
    for service in range(SERVICES):
        lines += [f"Service s{service}", f"Listen :{10000 + service}", f"MultiMax {multimax}"]
        address = f"198.19.{1 + service // 250}.{1 + service % 250}"
        lines += [f"Director d{port} {address}:{8000 + port}" for port in range(BACKENDS_EACH)]
    return "\n".join(lines) + "\n"


def services(contest: Contest) -> None:
    bed = contest.bed()
    head = f"Http {METRICS}\n{bed.configuration.read_text()}"
    curl = bed.on("gateway", "curl", "-sfo", os.devnull, f"http://{METRICS}/metrics")
    actions: dict[str, Callable[[], object]] = {
        "nothing": lambda: time.sleep(0.3),
        "reload": lambda: bed.penstock("reload"),
        "status": lambda: bed.penstock("status"),
        "status --json": lambda: bed.penstock("status", "--json"),
        "/metrics": lambda: output_of(curl),
    }

    def act(load: "subprocess.Popen[str]") -> Figures:
        time.sleep(0.1)
        took = milliseconds(action)
        time.sleep(0.1)
        load.terminate()
        return {} if label == "nothing" else {"took_ms": took}

    bed.configuration.write_text(head + many_services(10))
    for round in range(contest.workload.rounds):
        bed.end_daemon(signal.SIGTERM)
        bed.penstock("unload")
        contest.record("start", round, {"took_ms": milliseconds(bed.start_daemon)})
    for round, label, action in contest.turns(actions):
        with contest.attempt(label):
            # Each reload changes every backend's limit.
            bed.configuration.write_text(head + many_services(11 + round))
            contest.record(label, round, run_load(bed, contest.workload, 30, act))


def frame(version: int, protocol: int, port: int) -> bytes:
    """Addressed to the loopback device's MAC, on which the kernel pretends that it arrives."""
    rest = struct.pack("!HHIIBBHI", 50000, port, 1, 1, 0x50, 0x10, 0xFFFF, 0) + bytes(100)
    if version == 6:
        ip = struct.pack("!HIHBB", 0x86DD, 6 << 28, len(rest), protocol, 64)
        addresses = b"".join(bytes.fromhex(f"20010db80001{host:020x}") for host in (2, 1))
    else:
        ip = struct.pack("!HBBHIBBH", 0x0800, 0x45, 0, 20 + len(rest), 0, 64, protocol, 0)
        addresses = bytes([192, 0, 2, 2, 192, 0, 2, 1])
    return bytes(12) + ip + addresses + rest


def foreign(contest: Contest) -> None:
    bed = contest.bed()
    run_load(bed, contest.workload, 0.2)  # so that the tables are not empty
    frames = {
        # The program returns at its first test, so this is the cost of the kernel's timing loop.
        "Another host's MAC": b"\x02" + frame(4, 6, 443)[1:],
        "Not IP": bytes(12) + b"\x08\x06" + bytes(46),
        "TCP": frame(4, 6, 443),
        "TCP over IPv6": frame(6, 6, 443),
        "UDP": frame(4, 17, 443),
        "TCP to one of SourcePorts": frame(4, 6, 5432),
    }
    program = f"/sys/fs/bpf/penstock/{bed.instance}/penstock_ether"
    for round, label, data in contest.turns(frames):
        (path := bed.directory / "frame").write_bytes(data)
        run = ["prog", "run", "pinned", program, "data_in", path, "repeat", 1_000_000]
        result = json.loads(output_of(bed.on("gateway", "bpftool", "--json", *run)))
        passed_on = result["retval"] == 2**32 - 1
        contest.record(label, round, {"packet_ns": result["duration"], "failed": not passed_on})


PROCEDURES = {
    each.__name__: each for each in (alternate, million, idle, scheduler, services, foreign)
}
