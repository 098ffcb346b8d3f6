"""Self-questioning from start to end, within a budget."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pydantic import JsonValue

from habitd.daemon.agent.actor import Actor
from habitd.daemon.agent.job import Progress
from habitd.daemon.agent.practice.advisors import LocalAdvisor
from habitd.daemon.agent.practice.mentor import Mentor
from habitd.daemon.agent.practice.sandbox import Sandbox
from habitd.daemon.config import Config
from habitd.daemon.practice.drafts import Kept
from habitd.daemon.practice.questioning import Sitting
from habitd.daemon.practice.setting import setting_for
from habitd.daemon.practice.sources import Sources, trainable
from habitd.daemon.roster import Agent
from habitd.daemon.runtime import Runtime
from habitd.store.events import Practised
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.reader import Reader


@dataclass(frozen=True)
class Questioner:
    config: Config
    folder: Folder
    runtime: Runtime
    log: Log
    reader: Reader

    async def run(
        self, agent: Agent, seconds: float, report: Callable[[Progress], None]
    ) -> dict[str, JsonValue]:
        """Each task is logged as it is confirmed, so an interruption loses none."""
        try:
            figures = await self._question(agent, seconds, report)
        except Exception as error:
            await self.log.append(Practised(agent=agent.name, error=str(error) or repr(error)))
            raise
        await self.log.append(Practised(agent=agent.name, report=figures))
        return figures

    async def _question(
        self, agent: Agent, seconds: float, report: Callable[[Progress], None]
    ) -> dict[str, JsonValue]:
        clock, most = asyncio.get_running_loop().time, agent.prompter.spec.practising.tasks
        start, rng = (
            clock(),
            random.Random(self.config.train.seed + self.reader.invented(agent.name)),
        )
        setting, memories = setting_for(agent, self.config), await trainable(agent, rng)
        mentor = Mentor(self.config.mentor) if self.config.mentor else None
        advisor = mentor or LocalAdvisor(Actor(agent.prompter, self.runtime.background))

        async with Sandbox.open(setting, self.folder.sandboxes) as sandbox:
            sources = Sources(agent, sandbox, setting.tools, memories, rng)
            await sandbox.reset(sources.worlds[0])  # the first may be slow: never cut it off
            graded = self.reader.graded_texts(agent.name)
            kept = await asyncio.to_thread(Kept, agent.form, memories, graded)
            sitting = Sitting(agent, sandbox, kept, advisor, self.log, self.reader)

            def done() -> float:
                share = max(len(sitting.invented) / most, (clock() - start) / seconds)
                report(Progress(stage="exploring", done=min(share, 1)))
                return share

            for source, share in sources.plan(mentor):
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(start + share * seconds):
                        await sitting.draw_on(source, done, share, self.runtime.brake)
            if mentor:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(start + 1.1 * seconds):
                        await sitting.write_tips(mentor)
        figures = sitting.describe() | ({"mentor": mentor.describe()} if mentor else {})
        return figures | {"minutes": round((clock() - start) / 60, 2)}
