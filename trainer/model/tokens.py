"""Prompts as token ids."""

from collections.abc import Sequence

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.models.base import Tokens
from habitd.daemon.models.template import ChatTemplate
from habitd.store.experience import Memory
from habitd.store.notes import Note
from habitd.store.records import Step, ToolSpec


class TokenPrompter(Prompter):
    """Gives the agent's prompts as token ids, by the renderer that serving uses."""

    def __init__(
        self, name: str, spec: AgentSpec, template: ChatTemplate, tools: Sequence[ToolSpec] = ()
    ) -> None:
        super().__init__(name, spec, template, tools)
        self.template = template

    def encode(
        self,
        input: str,
        shown: Sequence[Memory] = (),
        notes: Sequence[Note] = (),
        steps: Sequence[Step] = (),
    ) -> Tokens:
        return self.template.encode(self.prompt(input, shown, notes, steps))

    def completion(self, memory: Memory) -> Tokens:
        return self.template.completion(self.format.write(memory.answer))
