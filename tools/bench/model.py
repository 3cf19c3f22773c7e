"""The workloads, and what one trial of a contender yields."""

from dataclasses import dataclass, field, replace

Figures = dict[str, float]
ERRORS = ("failed", "unanswered", "on_the_other_lane")


@dataclass
class Trial:
    workload: str
    contender: str
    round: int
    figures: Figures


@dataclass(frozen=True)
class Workload:
    title: str
    contenders: str  # the first is the baseline; `setup` explains their settings
    rounds: int
    load: str = "connect"  # one of load.c or of loads.py
    clients: int = 64
    unit: str = "connection"
    columns: str = "rate ratio p50_us p99_us cpu_us added_cpu_us daemon_us"
    server: str = "nginx"
    scene: dict[str, str] = field(default_factory=dict)  # the variables of `setup`
    pace: int = 0  # operations a second; 0 for as many as the clients can
    held: int = 0  # connections that stay open beside the load
    sources: int = 0  # client addresses, if more than one
    seconds: float = 0  # of a trial, if not the usual
    guarded: bool = False
    procedure: str = "alternate"  # in procedures.py
    optional: bool = False

    @property
    def is_contest(self) -> bool:
        return self.procedure == "alternate"

    @property
    def families(self) -> list[str]:
        return [family(contender) for contender in self.contenders.split()]


def family(contender: str) -> str:
    """The contender without its settings: haproxy for haproxy+splice."""
    return contender.partition("+")[0]


# Where a proxy runs with two settings, a target takes the better. A twin is a second copy of the
# baseline: its distance from 1 is the error of the method.
NEW = Workload(
    "New connections, 64 clients",
    "routing routing+twin nftables haproxy+smart nginx nginx+multi-accept penstock relay",
    rounds=24,
)
KEEPALIVE = Workload(
    "Keep-alive requests, 64 clients",
    "routing routing+twin nftables haproxy nginx penstock relay",
    rounds=24,
    load="request",
    unit="request",
)
MODES = Workload(
    "Modes at top load: new connections, 64 clients",
    "routing penstock+Mode=sleep penstock+Mode=batch penstock+Mode=poll penstock",
    rounds=6,
    columns="rate p50_us p99_us cpu_us daemon_cores modes",
)
DNS = Workload(
    "DNS queries from 16 fixed ports (dnsperf)",
    "routing nftables nginx nginx+multi-accept penstock",
    rounds=12,
    load="dnsperf",
    clients=16,
    unit="query",
    columns="rate ratio mean_us cpu_us added_cpu_us",
    server="unbound",
    scene={"UDP": "yes"},
)
GUARD = Workload(
    "Guarding nginx: new connections, 10 open",
    "unguarded guard ct-count",
    rounds=60,
    seconds=0.25,
    clients=10,
    columns="rate ratio p50_us cpu_us added_cpu_us",
    scene={"CAP": "15000"},
    guarded=True,
)
POSTGRESQL = replace(
    GUARD,
    title="Guarding PostgreSQL: new connections (pgbench)",
    contenders="unguarded guard",
    rounds=16,
    load="pgbench_connect",
    columns="rate ratio cpu_us added_cpu_us",
    server="postgresql",
)
CROWD = {"CROWD": "yes"}

WORKLOADS = {
    "new": NEW,
    "single": replace(
        NEW,
        title="New connections, one client",
        contenders="routing nftables haproxy+threads=1 nginx penstock relay",
        rounds=24,
        clients=1,
        columns="rate ratio p50_us added_p50_us p99_us cpu_us added_cpu_us",
    ),
    "firewall": replace(
        NEW,
        title="New connections behind a stateful firewall, 64 clients",
        contenders="routing nftables penstock",
        rounds=20,
        scene={"FIREWALL": "yes"},
    ),
    "saturated": Workload(
        "Saturated: 8 slots, 256 clients; plain routing has no limit",
        "haproxy+smart haproxy+smart+threads=1 penstock routing",
        rounds=12,
        seconds=1,
        clients=256,
        columns="rate ratio p50_us p99_us cpu_us daemon_us",
        scene={"SLOTS": "8"},
    ),
    "keepalive": KEEPALIVE,
    "latency": replace(
        KEEPALIVE,
        title="Keep-alive requests, one client",
        contenders="routing nftables haproxy+threads=1 nginx penstock relay",
        rounds=16,
        clients=1,
        seconds=0.25,
        columns="rate ratio p50_us added_p50_us p99_us",
    ),
    "bulk": Workload(
        "Bulk transfer of 4 MiB files, 8 clients",
        "routing nftables haproxy+splice nginx+buffer=256k penstock relay",
        rounds=24,
        load="bulk",
        clients=8,
        unit="MB",
        columns="rate ratio p50_us added_p50_us cpu_us added_cpu_us",
    ),
    "refusal": Workload(
        "Refusing at the cap, 64 clients",
        "closed haproxy haproxy+threads=1 penstock",
        rounds=8,
        load="refused",
        unit="refusal",
        columns="rate ratio cpu_us added_cpu_us daemon_us daemon_cores",
        scene={"CAP": "8"},
        held=8,
    ),
    "modes-low": replace(
        MODES,
        title="Modes at 1,000 new connections a second",
        pace=1000,
        # The machine's idle time is too coarse to show so little work.
        columns="rate p50_us p99_us daemon_cores modes",
    ),
    "modes-middle": replace(MODES, title="Modes at 8,000 new connections a second", pace=8000),
    "modes-top": MODES,
    "udp-fixed": DNS,
    "udp-new": replace(
        DNS,
        title="DNS queries, each from a new port, 64 clients",
        load="query",
        clients=64,
        columns=NEW.columns,
        scene={"UDP": "yes", "REPLIES": "1"},
    ),
    "udp-stream": replace(
        DNS,
        title="A stream of 1,400-byte datagrams (iperf3)",
        rounds=6,
        load="iperf3",
        unit="datagram",
        columns="rate ratio lost_percent cpu_us added_cpu_us",
        server="iperf3",
    ),
    "guard-new": GUARD,
    "guard-crowded": replace(
        GUARD, title="Guarding nginx: new connections, 10,000 open", rounds=40, held=9990
    ),
    "guard-keepalive": replace(
        GUARD,
        title="Guarding nginx: keep-alive requests",
        load="request",
        clients=64,
        unit="request",
    ),
    "guard-postgresql-new": POSTGRESQL,
    "guard-postgresql-keepalive": replace(
        POSTGRESQL, title="Guarding PostgreSQL: queries (pgbench)", load="pgbench", unit="query"
    ),
    "scheduler": Workload(
        "The scheduler's thread, in batch mode",
        "penstock+Mode=batch",
        rounds=5,
        columns="rate daemon_us forwarding_us decisions own_decisions",
        scene=CROWD,
        seconds=1,
        procedure="scheduler",
    ),
    "million": Workload(
        "New connections beside open ones, 64 clients",
        "penstock+MaxFlows=1048576",
        rounds=16,
        columns="open rate ratio process_mb kernel_mb maps_mb bytes_each adoption_ms",
        scene=CROWD,
        held=1_000_000,
        procedure="million",
    ),
    "services": Workload(
        "1,000 services with 10,000 backends",
        "penstock",
        rounds=4,
        clients=16,
        columns="took_ms slowest_ms",
        scene=CROWD,
        pace=1000,
        procedure="services",
    ),
    "idle": Workload(
        "Idle",
        "penstock",
        rounds=2,
        columns="open daemon_cores process_mb maps_mb",
        scene=CROWD,
        held=100_000,
        seconds=10,
        procedure="idle",
    ),
    "foreign": Workload(
        "Packets that are not Penstock's",
        "penstock",
        rounds=7,
        columns="packet_ns added_packet_ns",
        procedure="foreign",
    ),
    "sustained": replace(
        NEW,
        title="New connections for 90 s, 64 clients at four addresses",
        contenders="haproxy+smart penstock",
        rounds=1,
        columns="rate ratio p99_us slowest_ms",
        sources=4,
        seconds=90,
        optional=True,
    ),
}
