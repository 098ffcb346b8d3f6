"""Self-questioning: draft tasks, drop repeats, and keep those that a replay confirms."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from habitd.daemon.agent.advisors import Advisor, LocalAdvisor, Mentor
from habitd.daemon.agent.agent import Agent, setting_for
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.rollout import most_calls, solution
from habitd.daemon.background import BackgroundPauser
from habitd.daemon.config.job import OnProgress, Progress
from habitd.daemon.learning.practice import advice
from habitd.daemon.learning.practice.drafts import Draft, KnownTasks
from habitd.daemon.learning.practice.sources import Source, Sources, trainable
from habitd.daemon.learning.reflection.writing import note_on
from habitd.daemon.learning.results import GeneratedTasks
from habitd.daemon.learning.services import Services
from habitd.daemon.memory.templates import call_details
from habitd.daemon.tools.sandbox import Sandbox, Trace
from habitd.store.errors import HabitError
from habitd.store.events import Invented, Practised
from habitd.store.experience import Memory, input_key
from habitd.store.log import Log
from habitd.store.reader import Reader

PATIENCE = 60  # tries in a row that give no new task, before a source counts as spent
TIPS = 3


async def generate_tasks(
    services: Services, agent: Agent, seconds: float, report: OnProgress
) -> GeneratedTasks:
    """Invents tasks for `seconds`. Each is logged when confirmed, so an interruption loses none."""
    try:
        async with services.mentors.open_for_practice(agent.name) as mentor:
            tasks = await _generate(services, agent, mentor, seconds, report)
    except Exception as error:
        await services.log.append(Practised(agent=agent.name, error=str(error) or repr(error)))
        raise
    tasks = tasks.model_copy(update={"mentor": mentor.report()}) if mentor else tasks
    await services.log.append(Practised(agent=agent.name, report=tasks.model_dump()))
    return tasks


async def _generate(
    services: Services, agent: Agent, mentor: Mentor | None, seconds: float, report: OnProgress
) -> GeneratedTasks:
    config, reader, clock = services.config, services.reader, asyncio.get_running_loop().time
    start, rng = clock(), random.Random(config.train.seed + reader.invented(agent.name))
    setting, memories = setting_for(agent, config), await trainable(agent, rng)
    advisor = mentor or LocalAdvisor(Actor(agent.prompter, services.runtime.background))
    async with Sandbox.open(setting, services.folder.sandboxes) as sandbox:
        sources = Sources(agent, sandbox, setting.tools, memories, advisor, rng)
        await sandbox.reset(sources.worlds[0])  # the first may be slow: never cut it off
        graded = reader.graded_texts(agent.name)
        known = await asyncio.to_thread(KnownTasks, agent.format, memories, graded)
        run = TaskGenerationRun(agent, sandbox, known, advisor, services.log, reader)

        def done() -> float:
            of_tasks = len(run.invented) / agent.spec.practising.tasks
            share = max(of_tasks, (clock() - start) / seconds)
            report(Progress(stage="exploring", done=min(share, 1)))
            return share

        for source, share in sources.plan(mentor):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(start + share * seconds):
                    await run.draw_on(source, done, share, services.runtime.pauser)
        if mentor:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(start + 1.1 * seconds):
                    await run.write_tips(mentor)
    return run.report((clock() - start) / 60)


@dataclass
class TaskGenerationRun:
    agent: Agent
    sandbox: Sandbox
    known: KnownTasks
    advisor: Advisor
    log: Log
    reader: Reader
    invented: list[tuple[Invented, Trace]] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)

    async def draw_on(
        self, source: Source, done: Callable[[], float], share: float, pauser: BackgroundPauser
    ) -> None:
        """Keeps the source's drafts until `done()` reaches `share`, or the source is spent."""
        misses = 0
        async for draft in source():
            if done() >= share or misses == PATIENCE:
                return
            await pauser.resumed()
            await asyncio.sleep(0)
            misses = 0 if draft and await self._keep(draft) else misses + 1

    async def write_tips(self, mentor: Advisor) -> None:
        """Has the mentor write tips on the longest solutions. Each is shown once it has helped."""
        explored = [one for one in self.invented if not one[0].invention.sources]
        explored.sort(key=lambda one: -len(str(one[1].calls)))
        for task, trace in explored[:TIPS]:
            if text := await advice.tip(mentor, task.input, trace.steps):
                source = Memory(0, task.id, task.input, task.expected)
                tip = note_on(self.agent, source, level="tip", text=text, advice=text)
                await self.log.append(tip)

    def report(self, minutes: float) -> GeneratedTasks:
        return GeneratedTasks(
            environment=self.sandbox.name,
            invented=len(self.invented),
            ways=Counter(task.invention.way for task, _ in self.invented),
            duplicates=self.dropped["duplicate"],
            unconfirmed=self.dropped["unconfirmed"],
            minutes=round(minutes, 2),
        )

    async def _keep(self, draft: Draft) -> bool:
        trace = await self.sandbox.replay(draft.invention.world, draft.calls)
        if not (task := self._confirmed(draft, trace)):
            self.dropped["unconfirmed"] += 1
            return False
        if self._is_known(task) or self.known.repeats(task.input, task.expected, task.steps):
            self.dropped["duplicate"] += 1
            return False
        task = await self._in_style(task, trace)
        self.known.add(task.input, task.expected, task.steps)
        self.invented.append((task, trace))
        await self.log.append(task)
        return True

    async def _in_style(self, task: Invented, trace: Trace) -> Invented:
        """Rewords a task. The id stays that of its plain wording, so no later run repeats it."""
        prompter, style = self.agent.prompter, self.agent.spec.practising.style
        if not style or task.invention.way in ("quest", "mentor"):
            return task
        details = [one for call in trace.calls for one in call_details(prompter.actions, call)]
        values = [value for _, value in (*details, *prompter.format.details(task.expected))]
        text = await advice.restyled(self.advisor, task.input, style, values)
        styled = task.model_copy(update={"input": text})
        return styled if prompter.fits(text) and not self.known.has(text) else task

    def _confirmed(self, draft: Draft, trace: Trace) -> Invented | None:
        """The draft as a task, if its solution works and this agent could give it."""
        prompter, spec = self.agent.prompter, self.agent.spec
        if not trace.sound or not len(trace.steps) == len(draft.calls) <= most_calls(spec):
            return None
        id = f"invented-{input_key(draft.input)[:20]}"
        answer, steps = solution(spec, trace, reports=self.sandbox.profile.reports)
        try:
            memory = Memory(0, id, draft.input, prompter.format.check(answer), steps=steps)
            prompter.actions.check(memory)
            prompter.admit(draft.input)
        except HabitError:
            return None
        if prompter.answer_size(memory.answer) >= spec.max_output_tokens:
            return None
        facts = {"input": draft.input, "expected": memory.answer, "steps": steps}
        return Invented(agent=self.agent.name, id=id, invention=draft.invention, **facts)

    def _is_known(self, task: Invented) -> bool:
        """Whether the log has the task under its plain wording, or from feedback in this run."""
        graded = self.reader.graded_alike(task.agent, input_key(task.input))
        return bool(graded or self.reader.task(task.agent, task.id))
