import ssl
from contextlib import closing
from pathlib import Path

import grpc
import httpx
import pytest
from guarded import SPEC, TOKEN, Answering, Guarded, code_of, in_a_thread, server_security, until

from common.errors import InputError
from common.rpc import gate, tls, wrong_logins
from common.rpc.auth import Security
from common.rpc.channels import PROTOCOL, open_channel
from common.rpc.interceptors import RELAY_FROM, RELAY_TO
from common.rpc.invitations import Invitation
from common.rpc.outbox import Outbox
from common.rpc.server import serving
from common.v1 import access_pb2, learner_pb2, replay_pb2
from common.v1 import evolver_pb2 as pb
from common.v1.evolver_pb2_grpc import EvolverStub
from covey.cli.certificates import write_certificates
from covey.cli.connecting import for_serving
from covey.client import Client

METHODS = {
    method.name: f"/{service.full_name}/{method.name}"
    for module in (pb, access_pb2, learner_pb2, replay_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
} | {"Reflection": "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"}


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(gate, "_RECHECK_SECONDS", 0.05)
    monkeypatch.setattr(wrong_logins, "_FIRST_DELAY", 0.001)
    monkeypatch.setattr(wrong_logins, "_LONGEST_DELAY", 0.001)
    scrypt = tls.hashlib.scrypt
    monkeypatch.setattr(tls.hashlib, "scrypt", lambda token, **cost: scrypt(token, **cost | {"n": 16}))
    yield
    tls.slow_key.cache_clear()


@pytest.fixture
def guarded():
    with Guarded() as rig:
        yield rig


def allowed(channel):
    bodies = {"Register": pb.RegisterRequest(role=pb.ROLE_ACTOR).SerializeToString()}
    codes = {
        name: code_of(channel.stream_stream(method), iter([bodies.get(name, b"")])) for name, method in METHODS.items()
    }
    return {name for name, code in codes.items() if code != "PERMISSION_DENIED"}


def echoes(channel, method):
    return list(channel.stream_stream(METHODS[method])(iter([b"hello"]), timeout=30)) == [b"hello"]


def test_an_invited_worker_can_only_act_and_only_until_it_is_revoked(guarded):
    guarded.start()
    servers = [guarded.server(role) for role in ("learner", "replay")]
    token, other = (guarded.owner.invite(name).token for name in ("lab", "home"))
    actor, neighbour = guarded.actor(token), guarded.actor(other)
    peers = (actor.orders.actor.learner, actor.orders.actor.shard.server)
    assert len({guarded.security.own_certificate(), *(peer.certificate for peer in peers)}) == 3
    learner, replay = (guarded.enter_context(actor.dial(peer, 30)) for peer in peers)
    assert not actor.counters["relayed_connections"]
    relayed = guarded.channel(token, [(RELAY_FROM, actor.incarnation), (RELAY_TO, "replay")])
    direct = guarded.channel(token)
    assert [echoes(learner, "PullPolicy"), echoes(replay, "Insert"), echoes(relayed, "Insert")] == [True] * 3
    acting = {"Register", "Attend", "DeclareSpec", "GetCheckpointPolicy", "StreamCheckpointPolicy"}
    for channel in (direct, learner, replay, relayed):
        assert allowed(channel) == acting | {"PullPolicy", "StreamPolicy", "Act", "StreamActions", "Insert"}

    evolver = EvolverStub(direct)
    for role, name in ((pb.ROLE_LEARNER, "new"), (pb.ROLE_REPLAY, "new"), (pb.ROLE_ACTOR, "learner")):
        request = pb.RegisterRequest(protocol=PROTOCOL, role=role, incarnation=name, address="a:1", shard="a")
        assert code_of(evolver.Register, request) == "PERMISSION_DENIED"
    for name in ("learner", neighbour.incarnation):
        assert code_of(evolver.Attend, iter([pb.Heartbeat(incarnation=name, leaving=True)])) == "PERMISSION_DENIED"
        assert (
            code_of(evolver.DeclareSpec, pb.DeclareSpecRequest(incarnation=name, spec_json=SPEC)) == "PERMISSION_DENIED"
        )
        posing = guarded.channel(token, [(RELAY_FROM, name), (RELAY_TO, "replay")])
        assert code_of(posing.stream_stream(METHODS["Insert"]), iter([b""])) == "PERMISSION_DENIED"
    # The relay adds the run's token, so an actor must not be able to have it call an address of the actor's choice.
    trap = pb.RegisterRequest(protocol=PROTOCOL, role=pb.ROLE_ACTOR, incarnation="trap", address=peers[1].address)
    trap.invitation = "home"
    evolver.Register(trap, timeout=30)
    to_itself = guarded.channel(token, [(RELAY_FROM, "trap"), (RELAY_TO, "trap")])
    assert code_of(to_itself.stream_stream(METHODS["Insert"]), iter([b""])) == "NOT_FOUND"
    assert {each.name: len(each.processes) for each in guarded.owner.invitations()} == {"lab": 2, "home": 1}

    streams = []
    for channel, method in ((learner, "StreamPolicy"), (replay, "Insert"), (relayed, "Insert")):
        requests = guarded.enter_context(closing(Outbox()))
        requests.send(b"")
        streams.append(channel.stream_stream(METHODS[method])(iter(requests), timeout=60))
        next(streams[-1])
    guarded.owner.revoke("lab")
    for stream in streams:
        with pytest.raises(grpc.RpcError, match="the invitation 'lab' was revoked"):
            next(stream)
    with pytest.raises(InputError, match="refused this process: the invitation 'lab' was revoked"):
        until(lambda: not actor.running())
    assert code_of(replay.stream_stream(METHODS["Insert"]), iter([b""])) == "UNAUTHENTICATED"
    assert neighbour.running()
    assert echoes(guarded.enter_context(neighbour.dial(peers[1], 30)), "Insert")
    until(lambda: guarded.owner.status()["run"]["counters"].get("wrong_logins"))
    assert all(server.running() for server in servers)
    secrets = [TOKEN, Invitation.parse(other).secret, Invitation.parse(other).digest, "PRIVATE KEY"]
    files = [path.read_bytes() for path in Path("run").rglob("*") if path.is_file()]
    assert not any(secret.encode() in content for secret in secrets for content in files)


def test_invitations_and_revocations_hold_in_a_later_run_with_the_same_token(guarded):
    def status(token):
        with closing(Client(guarded.address, Security(token))) as client:
            return client.status()["run"]["name"]

    guarded.start()
    kept, revoked = (guarded.owner.invite(name, read_only=True).token for name in ("kept", "revoked"))
    guarded.owner.revoke("revoked")
    guarded.start("later")
    assert status(kept) == "later"
    with pytest.raises(InputError, match="'revoked' was revoked"):
        status(revoked)
    guarded.start("another", security=server_security("evolver", "another-token-altogether"))
    with pytest.raises(InputError, match="not one of the run's"):
        status(kept)


def test_a_holder_of_the_token_follows_an_evolver_that_comes_back_with_another_certificate(guarded):
    guarded.start()
    holder = guarded.enter_context(guarded.join(Security(TOKEN)))
    invited = guarded.enter_context(guarded.join(Security(guarded.owner.invite().token)))
    until(lambda: holder.connected and invited.connected)
    first = holder.stub
    guarded.start(resume=True, security=server_security("new-disk"))
    until(lambda: holder.running() and holder.stub is not first and holder.connected)
    with pytest.raises(InputError, match=r"has the fingerprint .* but the invitation is for"):
        until(lambda: not invited.running())


def test_no_token_goes_to_a_server_that_is_not_the_evolver(guarded):
    async def false_proof(requests, context):
        yield access_pb2.ProveCertificateReply(proof="0" * 64).SerializeToString()

    def status(port, security):
        with closing(Client(f"127.0.0.1:{port}", security)) as client:
            client.status(30)

    invitation = Security(guarded.start().owner.invite(read_only=True).token)
    impostor = Answering("/covey.v1.", false_proof)
    ports = {
        mode: guarded.enter_context(
            in_a_thread(serving(["a"], impostor.add_to, "127.0.0.1", 0, server_security("impostor", None, mode)))
        )
        for mode in ("auto", "off")
    }
    for mode, security, message in (
        ("auto", invitation, "has the fingerprint"),
        ("auto", Security(TOKEN), "cannot prove that it holds the run's token"),
        ("off", invitation, "does not use TLS"),
        ("off", Security(TOKEN, tls_auto=True), "does not use TLS"),
    ):
        with pytest.raises(InputError, match=f"{message}.*no token was sent"):
            status(ports[mode], security)
    (only_call,) = impostor.metadata
    assert TOKEN not in str(only_call)
    # What the impostor did get is bound to its own certificate, so the evolver takes it for a wrong token.
    passed_on = [("authorization", only_call["authorization"])]
    with open_channel(guarded.address, Security(trusted=guarded.security.own_certificate()), passed_on) as channel:
        assert code_of(channel.unary_unary(METHODS["ProveCertificate"]), b"") == "PERMISSION_DENIED"
    with pytest.raises(InputError, match="the token is wrong"):
        status(guarded.port, Security("guess"))

    # The same goes for a stranger at a learner's address, and for a server that would have taken tokens in the clear.
    actor = guarded.enter_context(guarded.join(Security(TOKEN)))
    assert actor.wait_for_welcome()
    for port in ports.values():
        peer = pb.Peer(address=f"127.0.0.1:{port}", incarnation="a", certificate=guarded.security.own_certificate())
        assert actor.dial(peer, 30) is None
    assert len(impostor.metadata) == 1
    with pytest.raises(InputError, match="uses TLS, so its servers must too; give --tls auto"):
        guarded.server("learner", Security(TOKEN))


@pytest.mark.parametrize("with_certs", [True, False], ids=["covey certs", "no TLS"])
def test_an_invited_worker_reaches_an_older_server_through_the_relay(guarded, with_certs):
    if with_certs:
        write_certificates(Path("certs"), [])
    security = Security(TOKEN, Path("certs") if with_certs else None)
    guarded.start(security=for_serving(security, None))
    made = guarded.owner.invite()
    assert (made.name, made.pinned) == ("worker-1", with_certs)
    older = Answering("/covey.v1.Replay/")
    port = guarded.enter_context(
        in_a_thread(serving(["old"], older.add_to, "127.0.0.1", 0, Security(TOKEN, security.tls_dir)))
    )
    request = pb.RegisterRequest(protocol=PROTOCOL, role=pb.ROLE_REPLAY, incarnation="old", shard="old")
    request.address = f"127.0.0.1:{port}"
    EvolverStub(guarded.channel(TOKEN)).Register(request, timeout=30)
    guarded.server("learner", Security(TOKEN, security.tls_dir))
    actor = guarded.actor(made.token)
    assert echoes(guarded.enter_context(actor.dial(actor.orders.actor.learner, 30)), "Act")
    assert not actor.counters["relayed_connections"]
    assert echoes(guarded.enter_context(actor.dial(actor.orders.actor.shard.server, 30)), "Insert")
    assert actor.counters["relayed_connections"] == 1


def test_a_read_only_token_shows_the_run_and_changes_nothing(guarded):
    guarded.start(dashboard=True)
    reader, worker = guarded.owner.invite("wall", read_only=True).token, guarded.owner.invite().token
    assert allowed(guarded.channel(reader)) == {"GetStatus", "Watch"}
    authority = ssl.create_default_context(cafile=guarded.security.tls_dir / "ca.pem")
    url = f"https://127.0.0.1:{guarded.dashboard_port}"
    script, browser = (
        guarded.enter_context(httpx.Client(base_url=url, verify=authority, timeout=60)) for _ in range(2)
    )

    script.headers["Authorization"] = f"Bearer {worker}"
    assert {script.get(path).status_code for path in ("/", "/api/status", "/api/policy", "/metrics")} == {403}
    assert browser.post("/", data={"token": worker}).headers["location"].endswith("#wrong")
    script.headers["Authorization"] = f"Bearer {reader}"
    browser.post("/", data={"token": reader})
    assert Invitation.parse(reader).secret not in str(browser.cookies)
    routes = script.get("/openapi.json").json()["paths"]
    changing = [(method, path) for path, methods in routes.items() for method in methods if method != "get"]
    assert ("post", "/api/stop") in changing
    for client in (script, browser):
        assert all(client.get(path).is_success for path in ("/", "/api/status", "/api/config", "/metrics"))
        assert {client.request(method, path).status_code for method, path in changing} == {403}

    watching = EvolverStub(guarded.channel(reader)).Watch(pb.WatchRequest(), timeout=60)
    next(watching)
    guarded.owner.revoke("wall")
    with pytest.raises(grpc.RpcError, match="was revoked"):
        list(watching)
    assert [client.get("/api/status").status_code for client in (script, browser)] == [401, 401]
    assert not browser.cookies


def test_wrong_logins_are_held_and_shown_while_right_ones_go_on(guarded, monkeypatch):
    guarded.tls = "off"
    guarded.start(dashboard=True)
    monkeypatch.setattr(wrong_logins, "_FIRST_DELAY", 600)
    monkeypatch.setattr(wrong_logins, "_LONGEST_DELAY", 600)
    http = guarded.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{guarded.dashboard_port}", timeout=0.1))
    guesses = [EvolverStub(guarded.channel("guess")).Stop.future(pb.StopRequest()) for _ in range(3)]
    until(lambda: guarded.run.state.counters.get("wrong_logins") == 3)
    for method, keywords in (
        ("GET", {"headers": {"Authorization": "Bearer guess"}}),
        ("GET", {"headers": {"Cookie": f"covey-{guarded.dashboard_port}=guess"}}),
        ("POST", {"data": {"token": "guess"}}),
    ):
        with pytest.raises(httpx.ReadTimeout):
            http.request(method, "/", **keywords)
    until(lambda: guarded.owner.status()["run"]["counters"]["wrong_logins"] == 6)
    scraped = http.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60).text
    assert "covey_wrong_logins_total 6.0" in scraped
    assert guarded.warnings() == ["refused a login from 127.0.0.1: the token is wrong"]
    assert not any(guess.done() for guess in guesses)
