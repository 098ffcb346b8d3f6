"""A running agent: its prompts, metric, memory, adapters and tools."""

import asyncio
import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

from pydantic import JsonValue

from habitd.daemon.agent.answer_judge import AnswerJudge
from habitd.daemon.agent.house_route import house_setting
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.router import Deployment
from habitd.daemon.agent.routes import Query
from habitd.daemon.agent.storing import AsStored
from habitd.daemon.agent.tagger import Tagger
from habitd.daemon.config.agent import TO_PRACTISE, AgentSpec, Setting
from habitd.daemon.config.schema import Config
from habitd.daemon.memory.memory import AgentMemory
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.runtime import Runtime
from habitd.daemon.outputs.metrics import metric_for
from habitd.daemon.outputs.sql import SqlFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.daemon.outputs.tool_names import tools_in
from habitd.daemon.rules.conditions import Checker
from habitd.daemon.text import shorten
from habitd.daemon.tools.executor import ToolExecutor
from habitd.daemon.tools.registry import AgentTools, Toolboxes
from habitd.store.errors import HabitError, NotFound
from habitd.store.experience import NO_HOLDOUT, HoldoutFilter
from habitd.store.folder import Folder
from habitd.store.outputs import Output, Text
from habitd.store.reader import Reader
from habitd.store.records import Step
from habitd.store.registry import AdapterRegistry, ServedEncoder


class Agent:
    def __init__(
        self,
        name: str,
        spec: AgentSpec,
        toolbox: AgentTools,
        runtime: Runtime,
        folder: Folder,
        reader: Reader,
        judge: AnswerJudge | None = None,
    ) -> None:
        self.name, self.spec, self.toolbox, self._runtime = name, spec, toolbox, runtime
        self.prompter = Prompter(name, spec, runtime.tokens, toolbox.tools)
        self.actions, self.format = self.prompter.actions, self.prompter.format
        if spec.redact and self.actions.acts:
            raise HabitError(
                "`redact` does not go with tools that have side effects, as they could be given a "
                "placeholder: set redact = false for this agent, or execute only `safe` tools"
            )
        self.as_stored, self.reader = AsStored(spec.redact), reader
        self.metric, self.judge = metric_for(spec), judge if spec.metric == "judge" else None
        self._taggers: dict[tuple[str, int], Tagger] = {}
        self._loading, form = asyncio.Lock(), self._form() if spec.has_encoder else None
        self.adapters = AdapterRegistry(name, runtime.base, self._setup, folder, reader, form)
        refresh, checker = self.prompter.refresh, Checker(runtime.entailment)
        self.memory = AgentMemory(
            name, spec, self.actions, self.adapters, reader, runtime.embedder, refresh, checker
        )

    async def deployment(self, adapter: str | None) -> Deployment:
        """An adapter with its notes and the retriever in service, and nothing calibrated."""
        await self.memory.current()
        return Deployment(
            adapter=adapter,
            gguf=adapter and self.adapters.gguf(adapter),
            retriever=self.memory.retriever_in_service(),
            knowledge=self.memory.versions.of(adapter),
        )

    async def in_service(self, input: str | None = None) -> Deployment:
        """The deployment that answers live tasks now. During a split, the one for this input."""
        adapter = self.adapters.serving().adapter
        if adapter and input is not None and self.adapters.gives_away(adapter, input):
            adapter = self.adapters.serving(without=adapter).adapter
        return await self.as_served(adapter)

    async def as_served(self, adapter: str | None) -> Deployment:
        """An adapter with the encoder in service, and with all that is calibrated for them."""
        deployment, encoder = await self.deployment(adapter), self.adapters.encoder()
        confidence = self.adapters.confidence(adapter, encoder)
        if encoder:
            tagger, threshold = await self.tagger(encoder), encoder.threshold
            deployment = replace(deployment, encoder=tagger, encoder_threshold=threshold)
        return replace(
            deployment, thresholds=self.adapters.thresholds(adapter), confidence=confidence
        )

    async def tagger(self, encoder: ServedEncoder) -> Tagger:
        """Loads an encoder. Only that and the one in service stay loaded."""
        if (key := (encoder.id, encoder.saw)) not in self._taggers:
            async with self._loading:
                if key not in self._taggers:
                    new, served = await asyncio.to_thread(Tagger, encoder), self.adapters.encoder()
                    kept = {k: t for k, t in self._taggers.items() if served and t.id == served.id}
                    self._taggers = kept | {key: new}
        return self._taggers[key]

    async def recall(
        self,
        input: str,
        deployment: Deployment,
        holdout: HoldoutFilter = NO_HOLDOUT,
        *,
        templates: bool = True,
    ) -> Recall:
        """The memories that this deployment has for an input, less those that `holdout` hides."""
        if not deployment.memory:
            return await self.memory.recall_nothing(input)
        return await self.memory.recall(
            input, holdout, deployment.knowledge, deployment.retriever, templates=templates
        )

    def dry_run(self, recall: Recall, recorded: Sequence[Step] = ()) -> Query:
        """A query that logs nothing and has no side effect. `recorded` calls are played back."""
        executor = ToolExecutor(self.toolbox, recorded=recorded)
        return Query(prompter=self.prompter, recall=recall, executor=executor)

    async def check_by_running(self, expected: Output) -> None:
        """Raises Invalid if a taught query fails on the database, or does not end in time."""
        if isinstance(self.format, SqlFormat):
            await asyncio.to_thread(self.format.check_by_running, expected)

    async def grade(self, input: str, output: Output | None, expected: Output) -> float:
        """The metric's score, from 0 to 1. Raises NoVerdict if a judge gives none."""
        if not output:
            return 0.0
        output, expected = (self.format.renamed(one, tools_in(one)) for one in (output, expected))
        if self.judge:
            return await self.judge.grade(self.spec.instructions, input, output, expected)
        return await asyncio.to_thread(self.metric, output, expected)  # it may run SQL

    def is_correct(self, score: float, output: Output | None, expected: Output) -> bool:
        """Whether an output with this score is wholly right. chrF alone would overlook spaces."""
        by_characters = self.spec.graded_by == "chrf" and isinstance(expected, Text)
        return output == expected if by_characters else score == 1

    def _form(self) -> str:
        """A digest of the names that an answer may have: labels, tools, arguments or keys."""
        declared = {name: sorted(one or ()) for name, one in (self.format.fields() or {}).items()}
        facts = json.dumps([self.spec.output, declared, self.format.json_schema], sort_keys=True)
        return hashlib.sha256(facts.encode()).hexdigest()

    def _setup(self) -> str:
        """A digest of what thresholds and confidence were fitted under. The log stores it."""
        spec, prompter, runtime = self.spec, self.prompter, self._runtime
        keys = (spec.output, spec.memories, spec.max_steps, spec.select, spec.write)
        prompt = (*keys, spec.tune_retriever, prompter.system, self.format.menu())
        # Digests that were stored before agents had a `metric` stand for these.
        implied = spec.graded_by == ("sql" if spec.output == "sql" else "exact")
        metric = () if implied else (spec.graded_by, self.judge and self.judge.model)
        facts = (runtime.base, runtime.embedder.identity, prompt, *metric)
        return hashlib.sha256(repr(facts).encode()).hexdigest()


class AgentRegistry(dict[str, Agent]):
    def __init__(
        self, config: Config, runtime: Runtime, toolboxes: Toolboxes, folder: Folder, reader: Reader
    ) -> None:
        judged = any(spec.metric == "judge" for spec in config.agents.values())
        self._judge = AnswerJudge(config.mentor) if judged and config.mentor else None
        for name, spec in config.agents.items():
            try:
                toolbox = toolboxes.toolbox(name)
                self[name] = Agent(name, spec, toolbox, runtime, folder, reader, self._judge)
            except HabitError as error:
                raise HabitError(f"agent {name}: {error}") from None

    async def aclose(self) -> None:
        if self._judge:
            await self._judge.aclose()

    def __missing__(self, name: str) -> Agent:
        known = f"the agents are {', '.join(self)}" if self else "the config declares none"
        raise NotFound(f"unknown agent {shorten(name)}: {known}")


def setting_for(agent: Agent, config: Config) -> Setting:
    """Names the environment in which the agent practises, with its options and tools."""
    spec, practice = agent.spec, agent.spec.practising
    if not spec.can_practise:
        raise HabitError(f"{agent.name} cannot practise: {TO_PRACTISE}")
    if spec.house and not practice.environment:
        return house_setting(agent.name, spec.house, agent.reader)
    boxes = (entry.partition(".")[0] for entry in spec.toolboxes)
    servers: dict[str, JsonValue] = {
        name: box.model_dump(mode="json", exclude_unset=True)
        | ({"folder": str(box.folder)} if box.command else {})
        for name in boxes
        if (box := config.toolboxes.get(name)) and box.safe and not box.topics
    }
    answers_with = agent.format.tools if isinstance(agent.format, ToolCallFormat) else []
    usual = "dry-run" if answers_with else "sqlite" if spec.database else servers and "mcp"
    if not (environment := practice.environment or usual):
        raise HabitError(
            f"{agent.name} has nowhere to practise: give it a `database`, declare an MCP toolbox "
            "`safe`, or set `practice.environment`"
        )
    if environment == "mcp" and practice.options:
        raise HabitError("the environment mcp has no options: it takes the agent's toolboxes")
    return Setting(
        environment=str(environment),
        options=servers if environment == "mcp" else practice.options,
        folder=practice.folder,
        database=spec.database,
        tools=tuple(answers_with or agent.toolbox.tools),
    )
