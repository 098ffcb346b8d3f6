"""What becomes of a chat message that memory finds to be outside the agent's job."""

import asyncio
from dataclasses import dataclass
from typing import ClassVar

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.routes import Outcome, RouteContext
from habitd.daemon.memory.recall import RELEVANT, Recall
from habitd.daemon.outputs.base import OutputFormat
from habitd.store.events import ChatContext, RouteName
from habitd.store.outputs import Text
from habitd.store.phrasing import is_follow_up

REPLY = Text("Sorry, I can't help with that.")


@dataclass(frozen=True)
class Decline:
    """A plain reply in place of a tool call."""

    name: ClassVar[RouteName] = "declined"
    needs_threshold: ClassVar[bool] = False

    async def propose(self, context: RouteContext) -> Outcome:
        return Outcome(output=REPLY, score=0.0)


async def stays_out_of_scope(
    agent: Agent, recall: Recall, chat: ChatContext, format: OutputFormat
) -> bool:
    """False if feedback, a note, the chat or a tool of the caller's own explains the message."""
    leans = chat.earlier and (is_follow_up(recall.input) or chat.earlier[-1][1].endswith("?"))
    noted = any(o.note.noted.author == "owner" and o.relevance >= RELEVANT for o in recall.offers)
    taught = chat.rejected or recall.lesson.memory or recall.lesson.rejected or noted
    if leans or taught or not (novelty := agent.memory.novelty):
        return False
    own = agent.format.descriptions()
    others = [text for name, text in format.descriptions().items() if name not in own]
    return not others or not await asyncio.to_thread(novelty.fits_any, recall.input, others)
