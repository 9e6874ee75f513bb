"""Checks registrations and heartbeats, before the run takes them in."""

import re

import grpc

from common.errors import MessageError
from common.rpc.channels import PROTOCOL
from common.rpc.handlers import RefusalError
from common.rpc.wrong_logins import WRONG_LOGINS
from common.v1 import evolver_pb2 as pb
from evolver.storage.state import Role

MAX_NAME = 255
MAX_REPORTED = 256
MAX_EPISODES = 100_000
MAX_PICTURES = 8
MAX_PICTURE_BYTES = 1 << 20

_ADDRESS = re.compile(
    r"(?!(unix|unix-abstract|vsock|dns|xds|ipv4|ipv6):)([\w.-]{1,253}|\[[\w:.%]{2,60}\]):\d{1,5}", re.ASCII
)
ROLES: dict[int, Role] = {pb.ROLE_ACTOR: "actor", pb.ROLE_LEARNER: "learner", pb.ROLE_REPLAY: "replay"}
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\r\n \t]{1,32000}-----END CERTIFICATE-----\n")
_RUN_METRICS = (
    "env_steps",
    "eval_return",
    "best_return",
    "generation",
    "replay_fill",
    "state",
    "processes",
    "member_eval_return",
)
_COUNTED_BY: dict[str, tuple[Role, ...]] = {
    "updates": ("learner",),
    "saved_bytes": ("replay",),
    WRONG_LOGINS: ("learner", "replay"),
}


def check_registration(request: pb.RegisterRequest) -> None:
    """Refuses a registration that is malformed, or from another protocol."""
    if request.protocol != PROTOCOL:
        raise RefusalError(
            grpc.StatusCode.FAILED_PRECONDITION,
            f"it speaks protocol {request.protocol}, but the evolver speaks {PROTOCOL}; install the same Covey on both",
        )
    if request.role not in ROLES or not request.incarnation:
        raise MessageError("a registration needs a role and an incarnation")
    lacks_address = request.role != pb.ROLE_ACTOR and not request.address
    lacks_shard = request.role == pb.ROLE_REPLAY and not request.shard
    if lacks_address or lacks_shard:
        raise MessageError("a learner registers with an address, and a replay server with a shard too")
    if request.address and not _ADDRESS.fullmatch(request.address):  # gRPC would take "unix:..." for a path
        raise MessageError("an address must be HOST:PORT")
    if max(map(len, (request.incarnation, request.host, request.machine, request.address, request.shard))) > MAX_NAME:
        raise MessageError(f"a name may be at most {MAX_NAME} characters")
    if not (request.incarnation.isascii() and request.incarnation.isprintable()):  # it travels as metadata
        raise MessageError("an incarnation must be one line of ASCII characters")
    if request.certificate and not _CERTIFICATE.fullmatch(request.certificate):
        raise MessageError("a server registers with one certificate, as PEM")


def check_heartbeat(beat: pb.Heartbeat) -> None:
    """Refuses a heartbeat that is malformed, or too large."""
    reported = (beat.counters, beat.gauges, beat.inserted, beat.problems, beat.notes, beat.statistics)
    if any(len(values) > MAX_REPORTED for values in (*reported, beat.evaluation.statistics)):
        raise MessageError(f"a heartbeat may hold at most {MAX_REPORTED} values of each kind")
    if not all(name.isidentifier() and name.isascii() and len(name) <= 64 for name in (*beat.counters, *beat.gauges)):
        raise MessageError("counters and gauges are named by identifiers of at most 64 characters")
    if not all(0 <= total < 1e18 for total in (*beat.counters.values(), *beat.inserted.values(), beat.version.update)):
        raise MessageError("a counter is negative, or too large")
    statistics = (*beat.statistics, *beat.evaluation.statistics)
    if not all(len(each.name) <= MAX_NAME and abs(each.total) < 1e100 for each in statistics):
        raise MessageError(f"a statistic must be finite, and named in at most {MAX_NAME} characters")
    if len(beat.pictures) > MAX_PICTURES or any(_is_too_large(picture) for picture in beat.pictures):
        raise MessageError(f"a heartbeat may hold {MAX_PICTURES} pictures, of up to {MAX_PICTURE_BYTES:,} bytes")
    if not beat.evaluation.seconds >= 0:
        raise MessageError("an evaluation's time is negative, or not a number")
    _check_matches(beat)
    _check_episodes(beat.episodes)
    _check_episodes(beat.evaluation.episodes)


def check_metric_names(beat: pb.Heartbeat, role: Role) -> None:
    """Refuses a counter or gauge that would be taken for one of the run's own metrics.

    A learner's gauges are its algorithm's metrics. They are shown under `learner/`, so they may have any name.
    """
    for name in (*beat.counters, *(() if role == "learner" else beat.gauges)):
        stem = name.removesuffix("_total")  # Prometheus adds that to a counter's name
        if stem in _RUN_METRICS or role not in _COUNTED_BY.get(stem, (role,)):
            raise MessageError(f"a worker may not report {name}, which is one of the run's own metrics")


def as_text(name: str) -> str:
    """Escapes the characters in a name that would start a new line or steer a terminal."""
    if name.isprintable():
        return name
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in name)


def _is_too_large(picture: pb.Picture) -> bool:
    longest_side = max(picture.width, picture.height)
    return len(picture.png) > MAX_PICTURE_BYTES or longest_side > 1 << 16 or len(picture.name) > MAX_NAME


def _check_matches(beat: pb.Heartbeat) -> None:
    results = (*beat.results, *beat.evaluation.results)
    returns = beat.evaluation.policy_returns.values()
    if len(results) + len(returns) > MAX_EPISODES:
        raise MessageError(f"a heartbeat may hold at most {MAX_EPISODES:,} results")
    if not all(0 <= margin < 1e100 for each in results for margin in (each.won_by, each.lost_by)):
        raise MessageError("a match's margin is negative, or not finite")
    if not all(abs(value) < 1e100 for value in returns):
        raise MessageError("a policy's return is not finite")


def _check_episodes(episodes: pb.Episodes) -> None:
    if not len(episodes.returns) == len(episodes.lengths) <= MAX_EPISODES:
        raise MessageError(f"episodes need as many returns as lengths, and at most {MAX_EPISODES:,}")
    if len(episodes.successes) not in (0, len(episodes.returns)):
        raise MessageError("episodes need as many successes as returns, or none")
    if len(episodes.lessons) not in (0, len(episodes.returns)):
        raise MessageError("episodes need as many lessons as returns, or none")
    if not all(abs(value) < 1e100 for value in episodes.returns):
        raise MessageError("an episode's return is not finite")
