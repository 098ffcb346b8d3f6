"""The cascade of each agent that has an upstream, and which one a chat request belongs to."""

import asyncio
from typing import Any

from habitd.daemon.agent.agent import AgentRegistry
from habitd.daemon.config.endpoint import Upstream, auto_names
from habitd.daemon.config.schema import Config
from habitd.daemon.models.runtime import Runtime
from habitd.daemon.models.upstream import UpstreamModel
from habitd.daemon.tasks.cascade.cascade import Cascade
from habitd.daemon.tasks.cascade.ledger import NO_AGENT, Ledger, MentorBudget, summary
from habitd.daemon.tasks.intake import Intake
from habitd.store.errors import HabitError
from habitd.store.log import Log
from habitd.store.reader import Reader


class Cascades(dict[str, Cascade]):
    def __init__(
        self,
        config: Config,
        agents: AgentRegistry,
        runtime: Runtime,
        log: Log,
        reader: Reader,
        intake: Intake,
    ) -> None:
        self._reader, ledgers = reader, dict[tuple[str, str], Ledger]()

        def connect(spec: Upstream, table: str = "upstream") -> tuple[UpstreamModel, Ledger]:
            """Each agent has a client of its own, so that none waits for another's."""
            new = Ledger(spec, log, reader.traffic)
            return UpstreamModel(spec, table), ledgers.setdefault((spec.url, spec.model), new)

        for name, agent in agents.items():
            if spec := agent.spec.upstream:
                shared = config.upstream and config.upstream.key_file == spec.key_file
                table = "upstream" if shared else f"agents.{name}.upstream"
                try:
                    self[name] = Cascade(
                        agent, spec, *connect(spec, table), runtime, log, reader, intake
                    )
                except HabitError as error:
                    raise HabitError(f"agent {name}: {error}") from None
        self.plain = (
            connect(config.upstream) if config.upstream else None
        )  # for requests of no agent
        made = auto_names(config.upstream.most_agents if config.upstream else 0)
        self._prompts = {name: reader.traffic.first_prompt(name) for name in made if name in self}

    def for_prompt(self, digest: str) -> Cascade | None:
        """The agent of this system prompt and tool set, or else an unused one if any is left."""
        for wanted in (digest, None):
            for name, prompt in self._prompts.items():
                if prompt == wanted:
                    self._prompts[name] = digest
                    return self[name]
        return None

    def mentor_budgets(self) -> dict[str, MentorBudget]:
        return {name: MentorBudget(one.spec, one.ledger) for name, one in self.items()}

    def problems(self) -> list[str]:
        pairs = [(one.model, one.ledger) for one in self.values()] + [*filter(None, [self.plain])]
        # An idle agent's client does not know that an outage is over, so the last to ask speaks.
        by_time = sorted(pairs, key=lambda pair: pair[0].last_heard)
        faults = {(ledger.name, model.spec.key_file): model.problem for model, ledger in by_time}
        found = (*faults.values(), *(ledger.exhausted(model.spec) for model, ledger in pairs))
        audits = (one.problem for one in self.values() if not one.model.problem)
        return [*dict.fromkeys(filter(None, (*found, *audits)))]

    def describe(self, agent: str) -> dict[str, Any] | None:
        return summary(self._reader.traffic, agent, self[agent].spec) if agent in self else None

    def relayed(self) -> dict[str, Any] | None:
        """What the requests of no agent have cost."""
        if not self.plain:
            return None
        figures = summary(self._reader.traffic, NO_AGENT, self.plain[0].spec)
        return {key: figures[key] for key in ("requests", "spent")}

    async def aclose(self) -> None:
        await asyncio.gather(*(one.stop() for one in self.values()))
        models = [one.model for one in self.values()] + ([self.plain[0]] if self.plain else [])
        await asyncio.gather(*(model.aclose() for model in models))
