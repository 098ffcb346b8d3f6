"""A task that comes inside someone else's conversation, with their tools or their schema."""

from dataclasses import replace

from habitd.daemon.agent.actor import Actor, Outcome
from habitd.daemon.agent.forms import Form, Invalid
from habitd.daemon.agent.forms.json_value import JsonForm
from habitd.daemon.agent.forms.speech import Speech, SpeechWithTools, SpokenJson
from habitd.daemon.agent.forms.tool_call import ToolCallForm
from habitd.daemon.agent.moves import Scene, next_move
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.recall import Recall
from habitd.store.errors import HabitError
from habitd.store.events import Answer, Framing
from habitd.store.experience import Lesson

MOST_ROUNDS = 8  # of calls for one message; Home Assistant gives up after ten


def framed(prompter: Prompter, framing: Framing | None) -> Prompter:
    if not framing:
        return prompter
    return prompter.adapted(_form(prompter, framing), framing.system, framing.max_tokens)


def fitting(form: Form, recall: Recall, framing: Framing) -> Recall:
    """Less the memories whose answers this caller could not use."""

    def fits(answer: Answer) -> bool:
        try:
            return form.check(answer) not in framing.rejected
        except Invalid:
            return False

    taught, rejected = recall.lesson.memory, (*recall.lesson.rejected, *framing.rejected)
    recall = recall.without([one.id for one in recall.neighbours if not fits(one.answer)])
    return replace(
        recall, lesson=Lesson(taught if taught and fits(taught.answer) else None, rejected)
    )


async def go_on(actor: Actor, input: str, framing: Framing) -> Outcome:
    """After a call's result. Memory and adapter know first answers only, so neither has a say."""
    made = [{"name": step.call.tool, "arguments": step.call.arguments} for step in framing.steps]
    scene, bare = Scene(Recall.of_nothing(input), (), ()), replace(actor, adapter=None)
    move = await next_move(bare, scene, framing.steps)
    if move.output in made or (move.error and move.partial is None):  # or it would call for ever
        bare = replace(bare, prompter=actor.prompter.adapted(SpeechWithTools(None)))
        move = await next_move(bare, scene, framing.steps)
    cost = move.prompt_tokens, move.output_tokens
    return Outcome(move.output, move.probability, (), (), move.error, *cost, partial=move.partial)


def _form(prompter: Prompter, framing: Framing) -> Form:
    output, speaks = prompter.spec.output, isinstance(prompter.form, Speech)
    tools = ToolCallForm.of([*framing.tools], "`tools`") if framing.tools else None
    if framing.steps:
        tools = tools if len(framing.steps) < MOST_ROUNDS else None
        if framing.json_schema is None or not speaks:
            return SpeechWithTools(tools)
    elif tools and output == "tool_call":
        return tools
    elif tools and speaks and (framing.must_call or framing.json_schema is None):
        return SpeechWithTools(tools, must_call=framing.must_call)
    if framing.must_call and not framing.steps:
        raise HabitError(
            f"`tool_choice` demands a call, and {prompter.name} makes none for callers"
        )
    if framing.json_schema is not None:
        if output not in ("text", "json"):
            raise HabitError(f"`response_format` needs a text or json agent, and not {output}")
        if output == "json" and framing.json_schema == {"type": "object"}:
            return prompter.form
        json = JsonForm(framing.json_schema, "the schema of `response_format`")
        return json if output == "json" else SpokenJson(json)
    return SpeechWithTools(None) if speaks else prompter.form
