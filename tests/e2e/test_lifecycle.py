"""The daemon as a process, with a real socket in systemd's place."""

import asyncio
import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx
import psutil
import pytest

from habitd.daemon.background import running
from habitd.daemon.cli.demo.story import free_port
from habitd.daemon.server.lifecycle import Daemon
from habitd.store.reader import Reader
from tests.support import scripted_daemon
from tests.support.driving import ask, eventually


class Systemd:
    def __init__(self, listener):
        self.socket = listener
        self.environment = {"NOTIFY_SOCKET": listener.getsockname(), "WATCHDOG_USEC": "150000"}

    def until(self, wanted):
        """What else it heard first."""
        heard, deadline = [], time.monotonic() + 120
        self.socket.settimeout(120)
        while wanted not in (lines := self.socket.recv(999).decode().split("\n")):
            assert time.monotonic() < deadline, heard[-9:]
            heard += lines
        return heard

    async def hears_pings(self):
        self.socket.setblocking(False)
        for _ in range(2):  # the first round takes what was sent before
            heard = []
            await asyncio.sleep(0.3)
            try:
                while True:
                    heard.append(self.socket.recv(999))
            except BlockingIOError:
                pass
        return b"WATCHDOG=1" in heard


class Service:
    def __init__(self, folder, systemd):
        self.config, self.output, self._systemd = folder / "config.toml", folder / "log", systemd
        port = free_port()
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120)
        self._base = (
            f"data_dir = 'data'\nmqtt.port = {free_port()}\nhttp.listen = '127.0.0.1:{port}'"
        )
        self.configure("[agents.a]")

    def configure(self, text):
        self.config.write_text(f"{self._base}\n{text}")

    def start(self, *wrapper, **environment):
        with self.output.open("a") as output:
            self.process = psutil.Popen(
                [*wrapper, *scripted_daemon.command(self.config)],
                env=scripted_daemon.environment(**self._systemd.environment, **environment),
                stderr=output,
            )
        return self._systemd.until("READY=1")

    def reload(self):
        self.process.send_signal(signal.SIGHUP)
        self._systemd.until("RELOADING=1")

    def ask(self, text, agent="a", **options):
        return self.http.post(f"/v1/agents/{agent}/tasks", content=text, **options)

    async def has(self, problem):
        def found():
            health = self.http.get("/health").json()
            said = health["status"] == "degraded" and problem in " ".join(health["problems"])
            return said if problem else health["status"] == "ok"

        await eventually(found, 60)


@pytest.fixture
def systemd():
    with (
        tempfile.TemporaryDirectory() as short,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
    ):
        listener.bind(f"{short}/notify")
        yield Systemd(listener)


@pytest.fixture
def service(tmp_path, systemd):
    service = Service(tmp_path, systemd)
    with service.http:
        yield service
    if service.process.poll() is None:
        service.process.terminate()
    assert service.process.wait() == 0, service.output.read_text()


async def test_it_is_ready_pings_and_finishes_the_task_in_hand_before_it_stops(
    service, systemd, tmp_path
):
    assert any(line.startswith("EXTEND_TIMEOUT_USEC=") for line in service.start())
    systemd.until("WATCHDOG=1")
    asking = asyncio.create_task(asyncio.to_thread(service.ask, "wait 1.5 s"))
    with closing(Reader(tmp_path / "data" / "log.sqlite")) as reader:
        await eventually(lambda: reader.queued("a"))
    await asyncio.sleep(0.3)
    children = service.process.children()
    service.process.terminate()
    systemd.until("STOPPING=1")
    assert (await asking).json()["output"]
    assert service.process.wait() == 0
    assert not any(child.is_running() for child in children)


async def test_a_reload_takes_a_good_config_and_survives_bad_ones(service, systemd):
    service.start()
    service.configure("[agents.a]\n[agents.b]")
    service.reload()
    await eventually(lambda: service.output.read_text().count("starting") == 2)
    assert service.ask("hello", "b").is_success  # it waits, and is not refused
    for text, cause in [
        ("[agents", "not TOML"),
        ("agents.c = { output = 'sql', database = 'absent' }", "absent"),
        ("tokens.t = { file = 'deleted', scopes = ['ask'] }", "deleted"),
    ]:
        service.configure(text)
        service.reload()
        systemd.until("READY=1")
        await service.has(cause)
        assert service.ask("hello", "b").is_success


async def test_the_watchdog_starves_while_the_writer_or_a_batch_hangs(
    core, systemd, monkeypatch, models
):
    for name, value in systemd.environment.items():
        monkeypatch.setenv(name, value)
    async with running(Daemon(None)._watch(core)):
        assert await systemd.hears_pings()
        hanging = asyncio.create_task(core.log._db._execute(time.sleep, 1.5))
        assert not await systemd.hears_pings()
        await hanging
        assert await systemd.hears_pings()

        models.policy.before_answering = asyncio.Event().wait
        async with running(ask(core, "hello")):
            await eventually(core.workers["a"].silence)
            assert await systemd.hears_pings()
            core.workers["a"]._progress -= 3600
            assert not await systemd.hears_pings()


async def test_a_second_daemon_says_why_it_ends_and_a_dead_worker_is_replaced(service):
    service.start()
    command, environment = scripted_daemon.command(service.config), scripted_daemon.environment()
    second = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (second.returncode, "another habitd process" in second.stderr) == (1, True)
    await service.has("")
    [worker] = service.process.children()
    worker.kill()
    await eventually(lambda: service.process.children() not in ([], [worker]))
    await service.has("")


async def test_a_full_disk_is_named_and_outlived(service, tmp_path):
    (data := tmp_path / "data").mkdir()
    mount = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        f'mount -t tmpfs -o size=210m x "{data}" && exec "$@"',
        "-",
    ]
    if subprocess.run([*mount, "true"], capture_output=True, check=False).returncode:
        service.start()
        pytest.skip("no small file system can be mounted")
    service.start(*mount)
    first = service.ask('{"id": "1", "input": "hello"}').json()
    filler = Path(f"/proc/{service.process.pid}/root{data}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(220 * 2**20))
    await service.has("nearly full")
    await eventually(lambda: "nothing was stored" in service.ask("more").text)
    await service.has("disk is full")
    filler.unlink()
    await service.has("")
    assert service.ask('{"id": "1", "input": "hello"}').json() == first
    assert "is full" in service.output.read_text() or "nearly full" in service.output.read_text()


async def test_a_credential_stands_in_for_a_file_that_it_cannot_read(service, tmp_path):
    (tmp_path / "tokens.t.file").write_text(token := "t" * 20)
    (tmp_path / "closed").touch(mode=0)
    service.configure("tokens.t = { file = 'closed', scopes = ['ask'] }\n[agents.a]")
    mortal = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    service.start(*mortal, CREDENTIALS_DIRECTORY=str(tmp_path))
    assert service.ask("hello").status_code == 401
    assert service.ask("hello", headers={"authorization": f"Bearer {token}"}).is_success
