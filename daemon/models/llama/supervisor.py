"""Keeps the model's worker process alive, and sends it the waiting requests as one batch."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import structlog

from habitd.daemon.background import BackgroundPauser, kill, spawn
from habitd.daemon.models.base import BATCH, Generation, TokenRequest, Tokens
from habitd.daemon.models.card import Footprint
from habitd.daemon.models.llama.worker import Placement, WorkerReply, WorkerRequest, WorkerSettings
from habitd.store.errors import HabitError, Unavailable

log = structlog.get_logger()

START_SECONDS = 600
PREPARE_SECONDS = 10
IDLE_SECONDS = 15  # after which a background worker exits


@dataclass
class _Pending:
    """A request, and the queue on which its caller waits: for tokens so far, then for the end."""

    request: TokenRequest
    replies: asyncio.Queue[Tokens | Generation | Exception] = field(default_factory=asyncio.Queue)
    abandoned: bool = False


class Supervisor:
    """A TokenModel. Each request names its adapter, so a swap or restart has no state to lose.

    With a pauser it is a background worker, which gives its memory back once it is idle.
    """

    def __init__(
        self,
        settings: WorkerSettings,
        timeout: float,
        pauser: BackgroundPauser | None = None,
        *,
        module: str = "habitd.daemon.models.llama.worker",
    ) -> None:
        self._problem: str | None = None
        self._module = module
        self.process: asyncio.subprocess.Process | None = None
        self._settings, self._timeout, self._pauser = settings, timeout, pauser
        self.placement = Placement()  # of the latest process
        self._trainer: Footprint | None = None  # that is running
        self._started_beside: Footprint | None = None
        self._starting = False  # so it is not yet known whether it takes a card
        self._lock = asyncio.Lock()
        self._waiting: asyncio.Queue[_Pending] = asyncio.Queue()
        self._runner: asyncio.Task[None] | None = None

    @property
    def problem(self) -> str | None:
        return "the model's process crashed" if self._died_idle() else self._problem

    async def generate(self, request: TokenRequest) -> AsyncIterator[Tokens | Generation]:
        self._waiting.put_nowait(pending := _Pending(request))
        self._runner = self._runner or asyncio.create_task(self._run())
        sent: Tokens = ()  # a retry after a crash starts again, and may even differ
        try:
            while isinstance(reply := await pending.replies.get(), tuple):
                if request.stream and reply != sent and reply[: len(sent)] == sent:
                    yield reply[len(sent) :]
                    sent = reply
        finally:
            pending.abandoned = True
        if isinstance(reply, Exception):
            raise reply
        yield reply

    async def prepare(self, request: TokenRequest) -> None:
        clock, message = asyncio.get_running_loop().time, WorkerRequest(prepare=request)
        reply, deadline = await self._send(message, tries=2), clock() + PREPARE_SECONDS
        while not reply.prepared and clock() < deadline:
            reply = await self._send(message, tries=2)

    @asynccontextmanager
    async def beside(self, trainer: Footprint) -> AsyncIterator[None]:
        """Frees the card once the batch in hand is done. In the block, leaves the trainer room."""
        self._trainer = trainer
        try:
            if self.placement.card or self._starting:
                async with self._lock:
                    if self._is_misplaced():
                        await self._kill()
            yield
        finally:
            self._trainer = None

    async def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.cancel()
            with suppress(asyncio.CancelledError):
                await runner
        await self._kill()

    async def _run(self) -> None:
        while True:
            try:
                async with asyncio.timeout(IDLE_SECONDS if self._pauser else None):
                    batch = [await self._waiting.get()]
            except TimeoutError:
                await self._kill()
                continue
            while len(batch) < BATCH and not self._waiting.empty():
                batch.append(self._waiting.get_nowait())
            await self._serve(batch)

    async def _serve(self, batch: list[_Pending]) -> None:
        if not (batch := [one for one in batch if not one.abandoned]):
            return
        message = WorkerRequest(generate=tuple(one.request for one in batch))
        try:
            reply = await self._send(message, batch, tries=1 if batch[1:] else 2)
        except Exception as error:
            for one in batch:
                if batch[1:] and not isinstance(error, Unavailable):  # find the one to blame
                    await self._serve([one])
                else:
                    one.replies.put_nowait(error)
        else:
            for one, generation in zip(batch, reply.generations, strict=True):
                one.replies.put_nowait(generation)

    async def _send(
        self, message: WorkerRequest, batch: Sequence[_Pending] = (), *, tries: int
    ) -> WorkerReply:
        """A crash or a hang costs one retry in a new process."""
        async with self._lock:
            for _ in range(tries):
                try:
                    reply = await self._exchange(message, batch)
                except (TimeoutError, ConnectionError) as error:
                    late = f"gave no answer within model.timeout ({self._timeout:g} s)"
                    cause = late if isinstance(error, TimeoutError) else "crashed"
                    self._problem = f"the model's process {cause}"
                    log.warning("restarting the model's process", cause=cause)
                else:
                    self._problem = None
                    if reply.error:
                        raise HabitError(reply.error)
                    return reply
        raise HabitError(f"{self.problem}, twice")  # so the request is to blame

    async def _exchange(self, message: WorkerRequest, batch: Sequence[_Pending]) -> WorkerReply:
        try:
            if self._died_idle():  # which is no request's fault
                log.warning("restarting the model's process", cause="died while it was idle")
                await self._kill()
            if self._is_misplaced():
                await self._kill()
            if not self.process:
                await self._start()
            assert self.process and self.process.stdin
            self.process.stdin.write(message.model_dump_json().encode() + b"\n")
            while progress := (reply := await self._receive(self._timeout)).progress:
                batch[progress[0]].replies.put_nowait(progress[1])
            return reply
        except BaseException:  # cancellation too: its late reply would go to the next request
            await self._kill()
            raise

    async def _start(self) -> None:
        settings, self._started_beside = self._settings, self._trainer
        if self._trainer and settings.gpu_layers != 0:
            settings = settings.model_copy(update={"gpu_layers": None, "trainer": self._trainer})
        self._starting = True
        self.placement = placed = await self._spawn(settings)
        self._starting = False
        if placed.fallback:
            work = "background work" if self._pauser else "serving"
            log.warning(f"{work} uses the CPU", gpu_layers=placed.layers, cause=placed.fallback)
        if placed.card and not placed.layers:  # that process holds memory there to no purpose
            await self._kill()
            await self._spawn(settings.model_copy(update={"gpu_layers": 0}))
        elif placed.layers and not self._pauser:
            # Its share stays its own: a new plan would count a loaded trainer twice.
            self._settings = settings.model_copy(update={"gpu_layers": placed.layers})

    async def _spawn(self, settings: WorkerSettings) -> Placement:
        try:
            self.process = await spawn(self._module, settings.model_dump_json())
            if self._pauser:
                self._pauser.attach(self.process)
            ready = await self._receive(START_SECONDS)
            self._problem = ready.error
        except OSError as error:
            self._problem = f"the model's process did not start: {str(error) or 'see the log'}"
        if self._problem:
            raise Unavailable(self._problem)
        return ready.placement

    def _is_misplaced(self) -> bool:
        """Whether a trainer has come or gone since the process took its share of a card."""
        return self.placement.card and self._started_beside != self._trainer

    def _died_idle(self) -> bool:
        return self.process is not None and self.process.returncode is not None

    async def _receive(self, seconds: float) -> WorkerReply:
        assert self.process and self.process.stdout
        async with self._pauser.timeout(seconds) if self._pauser else asyncio.timeout(seconds):
            line = await self.process.stdout.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError
        return WorkerReply.model_validate_json(line)

    async def _kill(self) -> None:
        process, self.process = self.process, None
        if process:
            await kill(process)
