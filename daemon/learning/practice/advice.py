"""What task generation asks of a model: values and wordings; and of a mentor, tasks and tips."""

import itertools
from collections.abc import AsyncIterator, Sequence

from habitd.daemon.agent.advisors import Advisor, a_line
from habitd.daemon.agent.judge import NO, YES, question
from habitd.daemon.learning.practice.calls import CallSampler
from habitd.daemon.learning.practice.drafts import Draft
from habitd.daemon.learning.practice.values import LONGEST_VALUE
from habitd.daemon.outputs.actions import tool_format
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import parse_json
from habitd.daemon.outputs.slots import quotes
from habitd.daemon.outputs.tool_calls import call_of
from habitd.daemon.text import abridged, to_json
from habitd.daemon.tools.sandbox import Sandbox
from habitd.store.events import Invention
from habitd.store.outputs import Output
from habitd.store.records import Step
from habitd.store.wording import words

SHOWN = 12  # options, and recent tasks
MOST_SUGGESTED = 12  # arguments for which a model is asked for values
LONGEST = 300  # characters of a result that is shown

_EXPLORE = (
    "You explore a sandbox, to find things that its owner might ask for. Try what has not been "
    'tried. Reply with one call, as JSON: {"name": ..., "arguments": {...}}'
)
_REQUEST = (
    "Write the one request, in a person's words, that these calls fulfil. Reply with just that."
)
_CONFIRM = "Say whether the calls do exactly what the request asks."
_TIP = "Write one sentence of advice that would help a small model with tasks like this one."
_VALUES = "Give four realistic example values, separated by commas. Write nothing else."


async def suggest_values(advisor: Advisor, sampler: CallSampler) -> None:
    """Has the model name values for the first text arguments that have none."""
    for argument in itertools.islice(sampler.lacking(), MOST_SUGGESTED):
        asked = f"Four examples of: {argument.description.strip() or argument.name}"
        said = (one.strip(" '\"`.") for one in (await advisor.ask(_VALUES, asked) or "").split(","))
        values = [one for one in said if 0 < len(one) <= LONGEST_VALUE and one.isprintable()]
        sampler.values.suggest(argument, values if len(values) > 1 else [])


async def restyled(advisor: Advisor, task: str, style: str, values: Sequence[str]) -> str:
    """The task in that style, unless that loses a value, a number or two thirds of its words."""
    instruction = f"Reword the request, with the same meaning and names. Style: {style}"
    text = await advisor.ask(instruction, task) or ""
    before, after = set(words(task)), set(words(text))
    values = [*values, *filter(str.isdigit, before | after)]
    faithful = 3 * len(before & after) >= len(before) and all(
        quotes(value, text) == quotes(value, task) for value in values
    )
    return text if faithful and a_line(text) else task


async def mentored(
    mentor: Advisor, sandbox: Sandbox, worlds: Sequence[str], calls: int, style: str
) -> AsyncIterator[Draft | None]:
    """Yields drafts for ever: the mentor makes calls, words a task for them, and confirms it."""
    format, recent = tool_format(sandbox.profile.tools), list[str]()
    tools = to_json([tool.model_dump(exclude={"safe"}) for tool in format.tools])
    for world, length in zip(itertools.cycle(worlds), itertools.cycle(range(1, calls + 1))):
        await sandbox.reset(world)
        place = f"{sandbox.profile.text}\n{abridged(sandbox.seen.text, LONGEST)}"
        while len(sandbox.trace.steps) < length and not sandbox.seen.done:
            options = [option.call.arguments for option in sandbox.seen.options or ()][:SHOWN]
            asked = (
                f"Tools: {tools}\n{place}\nAsked for already: {to_json([*recent[-SHOWN:]])}\n"
                f"{_transcript(sandbox.trace.steps)}\n"
                f"Some possible arguments: {to_json([*options])}"
            )
            try:
                said = format.check(Output.of(parse_json(await mentor.ask(_EXPLORE, asked) or "")))
                call = call_of(said)
            except Invalid:
                break
            await sandbox.step(call)
        trace, draft = sandbox.trace, None
        transcript = f"{place}\n{_transcript(trace.steps)}"
        request = trace.sound and await mentor.ask(f"{_REQUEST} {style}".strip(), transcript)
        if request and a_line(request):
            recent.append(request)
            claim = f"{transcript}\n{question(Request=request)}"
            if await mentor.ask(_CONFIRM, claim, (YES, NO)) == YES:
                draft = Draft(request, trace.calls, Invention(world=world, way="mentor"))
        yield draft


async def tip(mentor: Advisor, task: str, steps: Sequence[Step]) -> str | None:
    return a_line(await mentor.ask(_TIP, f"{question(Task=task)}\n{_transcript(steps)}"))


def _transcript(steps: Sequence[Step]) -> str:
    lines = (
        f"{step.call.tool} {to_json(step.call.arguments)} {'failed' if step.failed else 'gave'} "
        + to_json(abridged(step.result or "", LONGEST))
        for step in steps
    )
    return "\n".join(("Calls:", *lines))
