"""What a cycle trains on: verified tasks as serving would set them, and quizzes on memory."""

import asyncio
import math
import random
from collections.abc import Iterator

from habitd.daemon.agent import selection
from habitd.daemon.agent.job import Example, Quiz
from habitd.daemon.agent.moves import Scene
from habitd.daemon.agent.questions import NO, NOTHING, YES
from habitd.daemon.agent.recall import Recall
from habitd.daemon.review.maintenance import KEEP, MERGE, RETIRE
from habitd.daemon.roster import Agent
from habitd.store.events import Trained
from habitd.store.experience import Blind, Memory, draw

MOST_EXAMPLES = 20_000
WITH_TOOLS = 2000  # examples that are shown learnt tools too; each costs several embeddings
MOST_QUIZZES = 1200  # on selection
BEST_WRITTEN = 0.3  # the share of measured notes that is held up as a model


async def gather(
    agent: Agent, share: float, parent: Trained | None, rng: random.Random
) -> tuple[tuple[Example, ...], tuple[Quiz, ...]]:
    """Nothing in them is held out, or derives from what is."""
    prompter, spec = agent.prompter, agent.prompter.spec
    learnt = set(parent.tasks if parent else ())
    examples, quizzes = list[Example](), list[Quiz]()
    for page in (await agent.bank.current()).trainable(share, MOST_EXAMPLES, rng):
        for task in page:
            if (
                prompter.fits(task.input)
                and len(prompter.completion(task)) <= spec.max_output_tokens + 1
            ):
                tools = len(examples) < WITH_TOOLS
                # A tuned retriever knows this task by heart, and would make it look too easy.
                blind = Blind(share, task.draw)
                recall = await agent.bank.recall(task.input, blind, tools=tools, tuned=False)
                recall = _fit_for(task, recall)
                scene = Scene.of(prompter, _without_twins(selection.select(prompter, recall, {})))
                fresh = not parent or task.task not in learnt or task.since > parent.saw
                examples.append(
                    Example(memory=task, shown=scene.shown, notes=scene.notes, fresh=fresh)
                )
                if spec.select and len(quizzes) < MOST_QUIZZES:
                    quizzes += _on_selecting(agent, task, recall)
        await asyncio.sleep(0)
    quizzes += _on_writing(agent, Blind(share)) if spec.write else ()
    quizzes += _on_maintaining(agent, Blind(share)) if spec.maintain else ()
    return tuple(examples), tuple(quizzes)


def _fit_for(task: Memory, recall: Recall) -> Recall:
    """Less what was made from its answer; and no template may teach it to ignore the owner."""
    owners = [offer.note.id for offer in recall.offers if offer.note.noted.author == "owner"]
    return recall.without_what_came_of(task).without(owners if task.invention else ())


def _without_twins(recall: Recall) -> Recall:
    """Each turn of a prompt is trained, so none may be another's twin in case or punctuation."""
    firsts = {draw(one.input): place for place, one in reversed([*enumerate(recall.neighbours)])}
    return recall.ordered(sorted(firsts.values()))


def _on_selecting(agent: Agent, task: Memory, recall: Recall) -> Iterator[Quiz]:
    """By its value; or, with none measured, by whether its answer has the right one's outline."""
    form, answers = agent.form, {memory.id: memory.answer for memory in recall.neighbours}
    for id, question in selection.questions(agent.prompter, recall).items():
        if value := recall.values.get(id):
            helps, why = value > 0, f"its measured value is {value:+.2f}"
        elif id in answers:
            helps = form.outline(answers[id]) == form.outline(task.answer)
            why = f"its answer is {'like' if helps else 'unlike'} the right one"
        else:
            continue
        best = YES if helps else NO
        yield _quiz("select", question, (YES, NO), why, best, id)


def _on_writing(agent: Agent, blind: Blind) -> Iterator[Quiz]:
    bank = agent.bank
    notes = (note for note in bank.catalogue.notes.values() if not note.hidden_from(blind))
    written = [
        (value, note.id, decision)
        for note in notes
        if (decision := note.noted.decision)
        and not bank.lessons.undercuts(note)
        and (value := bank.worth(note.id, blind).value) is not None
    ]
    written.sort(key=lambda one: -one[0])
    for place, (value, id, decision) in enumerate(written):
        if value <= 0 or place < math.ceil(BEST_WRITTEN * len(written)):
            why = f'the note on "{decision.choice}" came to have the value {value:+.2f}'
            best = decision.choice if value > 0 else NOTHING
            yield _quiz("write", decision.question, decision.options, why, best, id)


def _on_maintaining(agent: Agent, blind: Blind) -> Iterator[Quiz]:
    bank = agent.bank
    for look_up in bank.catalogue.look_ups:
        ids, decision = (look_up.found, look_up.memory), look_up.decision
        if any(bank.catalogue.notes[id].hidden_from(blind) for id in ids):
            continue
        worths = [bank.worth(id, blind) for id in ids]
        facts = [
            f"the {place} was picked {len(worth.rewards)} times and "
            + ("is unmeasured" if worth.value is None else f"has the value {worth.value:+.2f}")
            for place, worth in zip(("first", "second"), worths, strict=True)
        ]
        best = MERGE if MERGE in decision.options else KEEP
        if RETIRE in decision.options and (worths[1].value or 0) < 0:
            best = RETIRE
        why = f"{'; '.join(facts)}; they are {look_up.similarity:.0%} alike"
        yield _quiz("maintain", decision.question, decision.options, why, best, *ids)


def _quiz(
    ability: str, question: str, options: tuple[str, ...], why: str, best: str, *about: str
) -> Quiz:
    """A small model makes nothing of figures alone, so the hindsight ends in a plain verdict."""
    hindsight = f"Hindsight: {why}. So answer: {best}"
    asked = {"ability": ability, "question": question, "options": options, "about": about}
    return Quiz.model_validate(asked | {"hindsight": hindsight, "best": best})
