"""What one agent's model reads."""

from collections.abc import Collection, Sequence

from habitd.daemon.agent.chat import Chat, Turn
from habitd.daemon.agent.forms import form_for
from habitd.daemon.agent.policy import Request, Tokens
from habitd.daemon.agent.spec import AgentSpec
from habitd.store.errors import HabitError, TooLarge
from habitd.store.events import Answer
from habitd.store.experience import Memory

MENU_TOKENS = 300
"""A longer list of tools or labels stays out of the prompt; the vote and the grammar carry it."""


class Prompter:
    """Fixed text comes first and memories last, so that the start stays in the KV cache."""

    def __init__(self, name: str, spec: AgentSpec, chat: Chat) -> None:
        self.name, self.spec, self.chat = name, spec, chat
        self.form = form_for(spec)
        menu = self.form.menu()
        if len(chat.tokenizer.text(menu)) > min(MENU_TOKENS, spec.max_prompt_tokens // 2):
            menu = ""
        self.system = "\n".join(filter(None, (spec.instructions, self.form.brief(), menu)))
        self._fixed, self._frame = len(chat.opening(self.system)), len(self.prompt("", ()))
        if self._frame >= spec.max_prompt_tokens:
            raise HabitError(
                f"the instructions and schema take {self._frame} tokens, which leaves no room "
                f"for a task: raise max_prompt_tokens ({spec.max_prompt_tokens})"
            )

    def fits(self, input: str) -> bool:
        return len(self.prompt(input, ())) <= self.spec.max_prompt_tokens

    def admit(self, input: str) -> None:
        """Raises TooLarge. A byte is three tokens at most, so a short input needs no count."""
        if self._frame + 3 * (len(input.encode()) + 1) > self.spec.max_prompt_tokens:
            self.room(input)

    def room(self, input: str) -> int:
        """Tokens left for memories. Nothing is cut: an input that does not fit is refused."""
        needed, limit = len(self.prompt(input, ())), self.spec.max_prompt_tokens
        if needed > limit:
            raise TooLarge(
                f"the input is too large for the context: its prompt takes {needed} tokens, and "
                f"max_prompt_tokens of agent {self.name} is {limit}"
            )
        return limit - needed

    def pick(self, input: str, nearest_first: Sequence[Memory]) -> list[Memory]:
        """The nearest memories that fit, ordered so that the nearest stands next to the task."""
        room, picked = self.room(input), list[Memory]()
        for memory in nearest_first:
            if len(picked) == self.spec.memories:
                break
            if (cost := len(self.chat.turn(self._turn(memory)))) <= room:
                room -= cost
                picked.append(memory)
        return picked[::-1]

    def prompt(self, input: str, shown: Sequence[Memory]) -> Tokens:
        return self.chat.prompt(self.system, [self._turn(memory) for memory in shown], input)

    def completion(self, memory: Memory) -> Tokens:
        return self.chat.completion(self.form.write(memory.answer))

    def openings(self, choice: str) -> list[Tokens]:
        """Each runs past the choice's end, so that a vote for `light` is none for `light_on`."""
        longer = [self.chat.tokenizer.text(choice + more) for more in self.form.after_choice]
        return longer or [self.chat.completion(choice)]

    def request(
        self,
        input: str,
        shown: Sequence[Memory],
        known: Collection[str],
        rejected: Collection[Answer] = (),
    ) -> Request:
        """`known` are the choices that feedback has named so far."""
        lead = '" " ' if self.chat.lead else ""
        return Request(
            agent=self.name,
            prompt=self.prompt(input, shown),
            fixed=self._fixed,
            grammar=f"start: {lead}answer\n{self.form.grammar(known, rejected)}",
            stop=self.chat.stop,
            max_tokens=self.spec.max_output_tokens,
        )

    def probe(self, adapter: str | None) -> Request:
        """A request with no task, for the policy to prepare for."""
        return self.request("", (), known=["one", "another"]).model_copy(
            update={"adapter": adapter}
        )

    def _turn(self, memory: Memory) -> Turn:
        return memory.input, self.form.write(memory.answer)
