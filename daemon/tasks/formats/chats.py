"""Examples from a conversation: OpenAI's and ShareGPT's, alone or as a preference pair."""

from typing import Any

from habitd.daemon.agent.messages import Exchange, Lenient, Message, exchanges
from habitd.daemon.agent.payloads import json_of, validate
from habitd.daemon.tasks.formats.found import Found, Notices
from habitd.daemon.tasks.formats.negation import negation
from habitd.store.context import context_of
from habitd.store.errors import HabitError
from habitd.store.events import ChatContext
from habitd.store.outputs import Calls, Output
from habitd.store.phrasing import is_follow_up

LOOK_BACK = 8  # turns that a message may lean on

_ROLES = {
    "human": "user",
    "developer": "system",
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("observation", "function", "ipython"), "tool"),
}


class Conversation(Lenient):
    messages: list[Message]


def take_messages(record: dict[str, Any]) -> list[Any] | None:
    """Takes a record's messages out of it, with the preferred answer last. None if it has none."""
    match record:
        case {"input": {"messages": [*asked]}, "preferred_output": [*preferred]}:
            del record["input"], record["preferred_output"]
            return asked + preferred
        case {"chosen": [first, _, *_] as whole} if _role(_as_openai(first)) in ("system", "user"):
            del record["chosen"]
            return list(whole)
    ends = [k for k in ("chosen", "completion") if isinstance(record.get(k), str | list | dict)]
    starts = [k for k in ("messages", "conversations") if isinstance(record.get(k), list)]
    if ends and "prompt" in record:
        starts.append("prompt")
    if not starts:
        return None
    answer = _listed(record.pop(ends[0]), "assistant") if ends else []
    return _listed(record.pop(starts[0]), "user") + answer


def turns(place: Found, given: list[Any], notices: Notices) -> list[Found]:
    """A row for each answered message of the user. Counts all else that the conversation holds."""
    messages = validate(Conversation, {"messages": [*map(_as_openai, given)]}).messages
    found = exchanges([message for message in messages if message.role != "tool"])
    answered = {n: one for n, one in enumerate(found) if any(map(_parts, one.replies))}
    if not answered:
        raise HabitError("the conversation has no user's message with an answer")
    rows = [_turn(place, one, found[max(n - LOOK_BACK, 0) : n]) for n, one in answered.items()]
    taken = [one for one, row in zip(answered.values(), rows, strict=True) if not row.skipped]
    roles = [message.role for message in messages]
    said = sum(_parts(message) for message in messages if message.role == "assistant")
    notices.count("System messages left out", roles.count("system"))
    notices.count("Tool results left out", roles.count("tool"))
    notices.count("Users' messages left out for want of an answer", len(found) - len(answered))
    kept = (row.row["expected"] for row in rows if not row.skipped)
    parts = sum(len(one) if isinstance(one, list) else 1 for one in kept)
    notices.count("Texts and calls of the assistant left out", said - parts)
    later = sum(one is not found[0] for one in taken)
    notices.count("Turns taken without the conversation before them", later)
    return rows


def _turn(place: Found, exchange: Exchange, before: list[Exchange]) -> Found:
    """The answer is the one reply with calls that is meant for training, or else the one text."""
    trained = [reply for reply in exchange.replies if reply.weight > 0]
    if any(reply.tool_calls for reply in exchange.replies):
        made = (tuple(one.call for one in reply.tool_calls or ()) for reply in trained)
        answers = [Calls(calls).value for calls in made if calls]
    else:
        answers = [reply.text for reply in trained if reply.text.strip()]
    if not answers:
        return place._replace(skipped="the answer is marked as wrong, or as not for training")
    if answers[1:]:
        return place._replace(skipped="the answer has several messages, and a row only one")
    input, chat = exchange.input, ChatContext.model_construct(earlier=tuple(e.turn for e in before))
    if before and context_of(input, Output.of(answers[0]), chat, follow_up=is_follow_up(input)):
        return place._replace(skipped="the message leans on the conversation before it")
    return place._replace(row={"input": input, "expected": answers[0]})


def _parts(reply: Message) -> int:
    """The number of its calls, and one more if it has a text."""
    return len(reply.tool_calls or ()) + bool(reply.text.strip())


def _listed(part: Any, role: str) -> list[Any]:
    if isinstance(part, str):
        return [{"role": role, "content": part}]
    return part if isinstance(part, list) else [part]


def _role(message: Any) -> Any:
    return message.get("role") if isinstance(message, dict) else None


def _as_openai(message: Any) -> Any:
    """A message in today's shape of OpenAI, with a `weight` of 0 if any field negates it."""
    match message:
        case {"from": str(role), "value": content}:
            message = message | {"content": content}
        case {"role": str(role)}:
            pass
        case _:
            return message
    role, calls = _ROLES.get(role.lower(), role.lower()), message.get("function_call")
    if role in ("system", "tool"):
        return {"role": role}
    if role == "function_call":
        role, calls, message = "assistant", message.get("content"), message | {"content": None}
    if isinstance(calls, str):
        calls = json_of(calls)
    if calls:
        listed = calls if isinstance(calls, list) else [calls]
        message = message | {"tool_calls": [{"function": call} for call in listed]}
    return message | {"role": role, "weight": 0 if negation(message) else 1}
