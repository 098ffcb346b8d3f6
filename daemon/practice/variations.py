"""Verified tasks with other real values in them."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from habitd.daemon.agent import routines
from habitd.daemon.agent.practice.solutions import calls_of
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.practice.drafts import Draft, varied
from habitd.store.experience import Memory


def with_other_values(
    prompter: Prompter, verified: Sequence[Memory], worlds: Sequence[str], rng: random.Random
) -> Iterator[Draft]:
    """One of each. A value is one that the same column or argument has elsewhere."""
    repertoire, seen = prompter.repertoire, defaultdict[str, set[str]](set)
    general = [
        (one, routine) for one in verified if (routine := routines.generalise(repertoire, one))
    ]
    for _, routine in general:
        for name, value in routine.parameters.items():
            seen[routines.kind(name)].add(value)
    for kind, values in seen.items():
        stored = repertoire.database.values(kind) if repertoire.database else ()
        values.update(value for value in stored if len(value.split()) <= routines.LONGEST_VALUE)

    for source, routine in general:
        new = {name: rng.choice(sorted(seen[routines.kind(name)])) for name in routine.parameters}
        swaps = {old: new[name] for name, old in routine.parameters.items()}
        answered = replace(source, answer=repertoire.form.with_details(source.answer, swaps))
        calls = routines.expand(repertoire, routine, new) or calls_of(prompter.spec, answered)
        yield varied(routines.reworded(source.input, swaps), calls, rng.choice(worlds), source)
