"""Dask's `Security` over `plait://`."""

import gc
import os
import ssl
import subprocess
from contextlib import suppress
from pathlib import Path

import dask.array as da
import kit
import plait
import pytest
from distributed import Client, LocalCluster, Scheduler, Security, Worker, get_client
from distributed.comm import connect, listen
from distributed.comm.core import Comm, FatalCommClosedError
from plait._dask_security import credentials_of
from plait._dask_workers import worker_for

LOCAL = {"protocol": "plait", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
ROLES = "scheduler", "worker", "client"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The keywords of a Security whose roles each have a certificate from one authority."""
    folder = tmp_path_factory.mktemp("certificates")

    def issue(name, *options):
        cert, key = (str(folder / f"{name}.{it}") for it in ("crt", "key"))
        command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
        command += ["-subj", f"/CN={name}", "-out", cert, "-keyout", key, *options]
        subprocess.run(command, check=True, capture_output=True)
        return cert, key

    ca, ca_key = issue("authority")
    files = {"tls_ca_file": ca}
    for role in ROLES:
        pair = issue(role, "-CA", ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE")
        files[f"tls_{role}_cert"], files[f"tls_{role}_key"] = pair
    # Dask also takes a key that follows its certificate.
    with open(files["tls_client_cert"], "a") as both:
        both.write(Path(files.pop("tls_client_key")).read_text())
    yield files
    for file in folder.iterdir():
        file.unlink()


def protections():
    paths = [comm._ep.path for comm in list(Comm._instances) if getattr(comm, "_ep", None)]
    return {(it.transport, it.authenticated, it.encrypted) for it in paths if it}


def keys_in_memory():
    names = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            names.append(os.readlink(descriptor))
    return [name for name in names if "plait-dask" in name]


async def visit(address, security):
    client = Client(address, security=security, asynchronous=True)
    try:
        await client
    finally:
        await client.close()


def test_a_cluster_with_temporary_security_encrypts_every_comm(monkeypatch):
    for name, value in {"TRANSPORTS": "tcp", "ENCRYPTION": "off", "TLS_MUTUAL": "off"}.items():
        monkeypatch.setenv(f"PLAIT_{name}", value)
    options = {"n_workers": 2, "threads_per_worker": 1, "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(security=True, **LOCAL, **options) as cluster, Client(cluster) as client:
        first, second = client.nthreads()
        made = client.submit(bytes, 5 << 20, workers=[first])
        assert client.submit(len, made, workers=[second]).result(timeout=120) == 5 << 20
        x = da.ones((1000, 1000), chunks=250)
        assert (x + x.T).sum().compute() == 2e6
        assert list(client.run(protections).values()) == [{("tcp", True, True)}] * 2
        assert client.scheduler_comm.comm._ep.path.encrypted
        assert [keys_in_memory(), *client.run(keys_in_memory).values()] == [[]] * 3


async def test_each_role_shows_its_own_certificate(files):
    def only(role):
        return Security(**{k: v for k, v in files.items() if role in k or k == "tls_ca_file"})

    async with (
        Scheduler(security=only("scheduler"), **LOCAL) as scheduler,
        Worker(scheduler.address, security=only("worker"), **LOCAL) as worker,
        Client(scheduler.address, security=only("client"), asynchronous=True) as client,
    ):
        # A task's own client has the worker's certificate.
        assert await client.submit(lambda: get_client().status) == "running"
        async with Client(
            scheduler.address, security=only("worker"), name="worker", asynchronous=True
        ) as inner:
            owners = scheduler, worker, client, inner
            for role, owner in zip([*ROLES, "worker"], owners, strict=True):
                context = owner.connection_args["ssl_context"]
                assert credentials_of(context, None).cert == files[f"tls_{role}_cert"]
        assert client.scheduler_comm.comm._ep.path.authenticated


def test_the_manual_s_commands_make_a_secure_cluster(files, isolated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ca.crt").symlink_to(files["tls_ca_file"])
    Path("me.pem").symlink_to(files["tls_client_cert"])
    for role in "scheduler", "worker":
        pair = (Path(files[f"tls_{role}_{it}"]).read_text() for it in ("cert", "key"))
        Path(f"{role}.pem").write_text("".join(pair))
    security = Security(tls_ca_file="ca.crt", tls_client_cert="me.pem")
    with kit.dask_cluster(kit.DASK_TLS_COMMANDS) as address:
        with Client(address, security=security, timeout=60) as client:
            assert client.submit(len, "hello").result(timeout=60) == 5
            assert client.scheduler_comm.comm._ep.path.authenticated
            client.shutdown()


async def test_strangers_are_refused_at_once_with_the_cause(files):
    other = Security.temporary()
    foreign = {"tls_client_cert": other.tls_client_cert, "tls_client_key": other.tls_client_key}
    async with Scheduler(security=Security(**files), **LOCAL) as scheduler:
        for security, cause in [
            (Security(), "speaks plaintext"),
            (Security(**files | foreign), "this side's certificate is not signed"),
            (other, "peer's certificate is not signed"),
        ]:
            with pytest.raises(FatalCommClosedError, match=cause):
                await visit(scheduler.address, security)
        # Dask itself has no TLS without a certificate.
        nameless = plait.Worker(encryption="required", tls_ca=files["tls_ca_file"])
        with pytest.raises(plait.AccessDeniedError, match="wants a certificate"):
            await nameless.connect("127.0.0.1", scheduler.port, timeout=60)
        assert not scheduler.clients.keys() - {"fire-and-forget"}


class Revoking(Security):
    def get_connection_args(self, role):
        arguments = super().get_connection_args(role)
        arguments["ssl_context"].verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        return arguments


@pytest.mark.parametrize(
    "kind, options, cause",
    [
        (Security, {"tls_ciphers": "ECDHE+AESGCM"}, "Unset tls_ciphers"),
        (Security, {"tls_max_version": ssl.TLSVersion.TLSv1_2}, "only TLS 1.3"),
        (Security, {"tls_client_cert": None}, "has no certificate"),
        (Revoking, {}, "is not what the files of the client's Security give"),
    ],
)
async def test_what_cannot_be_honoured_is_refused(files, kind, options, cause):
    with pytest.raises(RuntimeError, match=cause):
        await visit("plait://127.0.0.1:1", kind(**files | options))


async def test_a_context_of_unknown_origin_is_refused(files):
    security = Security(require_encryption=False, **files)
    with pytest.raises(RuntimeError, match="no key can be read"):
        await connect("plait://127.0.0.1:1", **security.get_connection_args("client"))
    with pytest.raises(RuntimeError, match="no key can be read"):
        listen("plait://127.0.0.1", print, **security.get_listen_args("scheduler"))
    async with Scheduler(security=security, **LOCAL) as scheduler:
        with pytest.raises(RuntimeError, match="is not what the files of the scheduler's"):
            await scheduler.listen("plait://127.0.0.1", **security.get_listen_args("worker"))


async def test_equal_credentials_share_a_worker_which_goes_with_its_last_context():
    def threads():
        gc.collect()
        return set(os.listdir("/proc/self/task"))

    async with Scheduler(security=Security.temporary(), **LOCAL) as owner:
        owner.security = Security.temporary()
        before = threads()
        both = [owner.security.get_listen_args("scheduler") for _ in range(2)]
        assert len({id(worker_for(it, owner.handle_comm)) for it in both}) == 1
        started = threads() - before
        assert started
        both.clear()
        await kit.eventually(lambda: not started & threads())
