"""A tip that says which label or tool some tasks take, held against the feedback on such tasks.

Replays miss a false tip that the model heeds only now and then. This check needs no model.
"""

import re
from collections import Counter
from collections.abc import AsyncIterator

from habitd.daemon.agent.forms.form import words
from habitd.daemon.agent.recall import RELEVANT
from habitd.daemon.roster import Agent
from habitd.store.events import Tended
from habitd.store.experience import Blind
from habitd.store.notes import Note
from habitd.store.wording import stance

NEAREST = 16
WITNESSES = 4  # that agree on another answer

_QUOTED = r'["\u201c\u201e\u00ab]([^"\u201c\u201d\u00bb]+)["\u201c\u201d\u00bb]'


async def refutations(agent: Agent) -> AsyncIterator[Tended]:
    bank = agent.bank
    await bank.current()
    for note in [note for note in bank.catalogue.notes.values() if note.noted.author == "owner"]:
        standing = bank.catalogue.standing(note.id)
        if standing.state == "live" and not standing.pinned:
            reason = await _refutation(agent, note)
            # One that others were merged into speaks of their tasks too.
            if reason and not bank.catalogue.absorbed_by(note.id):
                yield Tended(
                    agent=agent.name, memory=note.id, action="retire", by="agent", reason=reason
                )


async def _refutation(agent: Agent, note: Note) -> str | None:
    """The tasks meant are the one that was commented on, or those like the words in quotes."""
    text, form, bank = note.noted.text, agent.form, agent.bank
    subject = note.noted.input or " ".join(re.findall(_QUOTED, text))
    claim = text if note.noted.input else re.sub(_QUOTED, "", text)
    if not subject or not stance(claim)[1] or not (form.learns_choices or form.descriptions()):
        return None
    index = await bank.current()
    recall = index.recall(subject, await bank.embed(subject))
    named = recall.named_in(claim)
    if len(named) != 1:
        return None

    pairs = zip(recall.neighbours[:NEAREST], recall.similarity_N, strict=False)
    near = [
        memory for memory, similarity in pairs if similarity >= RELEVANT and not memory.invention
    ]
    since, held_out = bank.catalogue.standing(note.id).since, Blind(index.held_out_share)
    later = (one for one in near if one.since > since and not held_out.hides(one.draw))
    rivals = Counter(form.choice(memory.answer) for memory in later).most_common(1)
    if (
        not rivals
        or rivals[0][1] < WITNESSES
        or any(form.choice(m.answer) == named[0] for m in near)
    ):
        return None
    # With no example of it anywhere, the tip may be all that there is to go by.
    own = index.recall(words(named[0]), await bank.embed(words(named[0]))).neighbours
    if all(form.choice(memory.answer) != named[0] for memory in own):
        return None
    return f"no task like it was {named[0]}, and {rivals[0][1]} later ones were {rivals[0][0]}"
