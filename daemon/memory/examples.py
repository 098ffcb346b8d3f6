"""Learnt tools, filled with a task's values, as worked examples among its neighbours."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from cachetools import TTLCache, cached

from habitd.daemon.agent.recall import NEIGHBOURS, Recall, nearest
from habitd.daemon.agent.repertoire import Repertoire
from habitd.daemon.agent.routines import worked_example
from habitd.daemon.memory.notebook import PER_LEVEL, Notebook
from habitd.daemon.policy.embedder import Embedder
from habitd.store.experience import Blind, Memory, draw
from habitd.store.notes import Note
from habitd.store.vectors import Vector
from habitd.store.wording import fold

COMPARED = 6  # each costs an embedding
FRESH_SECONDS = 600  # for the values that are read from a database


class Tailor:
    def __init__(self, repertoire: Repertoire, notebook: Notebook, embedder: Embedder) -> None:
        self._repertoire, self._notebook, self._embedder = repertoire, notebook, embedder
        self._stored = cached(TTLCache(64, FRESH_SECONDS), lock=threading.Lock())(self._column)

    def with_examples(
        self, recall: Recall, vector: Vector, tools: Sequence[tuple[Note, Memory]], blind: Blind
    ) -> Recall:
        """Blocking. Each example takes the place of the trajectory that its tool came from."""
        lexicon = partial(self._value, blind)
        made = (worked_example(self._repertoire, *tool, recall.input, lexicon) for tool in tools)
        examples = [one for one in made if one]
        if blind.own is not None:  # in training, none may read like the task, or like one held out
            examples = [one for one in examples if not blind.hides(draw(one.input))]
        examples = examples[:COMPARED]
        if not examples:
            return recall
        vectors_ND = np.array([self._embedder.embed(example.input) for example in examples])
        best = nearest(np.vecdot(vectors_ND, vector), PER_LEVEL)
        examples, vectors_ND = [examples[place] for place in best], vectors_ND[best]

        sources = {example.task for example in examples}
        rest = recall.without([one.id for one in recall.neighbours if one.task in sources])
        similarity_N = np.vecdot(vectors_ND, vector)
        # They have the task's rare words, as far as any neighbour has.
        bonus = (recall.relevance_N - recall.similarity_N).max(initial=0)
        merged = replace(
            rest,
            neighbours=(*rest.neighbours, *examples),
            similarity_N=np.append(rest.similarity_N, similarity_N),
            relevance_N=np.append(rest.relevance_N, similarity_N + bonus),
            vectors_ND=np.vstack([rest.vectors_ND, vectors_ND]),
        )
        most = max(len(recall.neighbours), NEIGHBOURS)
        return merged.ordered(nearest(merged.relevance_N, most).tolist())

    def _value(self, blind: Blind, kind: str, folded: str) -> str | None:
        return self._stored(kind).get(folded) or self._notebook.known_value(kind, folded, blind)

    def _column(self, name: str) -> dict[str, str]:
        database = self._repertoire.database
        return {fold(value): value for value in (database.values(name) if database else ())}
