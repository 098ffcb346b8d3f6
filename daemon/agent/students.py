"""Routes that propose an answer in upstream's place, each scored by its chance of agreeing."""

from dataclasses import dataclass
from typing import ClassVar

from habitd.daemon.agent.confidence import VOTE_PRIOR, calibrated
from habitd.daemon.agent.routes import Encoder, Exact, Outcome, Route, RouteContext
from habitd.daemon.memory.recall import ridge_weights, tally
from habitd.store.events import RouteName

REPEATED = 0.99  # below 1, which only the owner's word has


@dataclass(frozen=True)
class Repeat:
    """What upstream answered to this very input before."""

    name: ClassVar[RouteName] = "remembered"
    needs_threshold: ClassVar[bool] = False

    async def propose(self, context: RouteContext) -> Outcome | None:
        recall = context.query.recall
        if not (known := recall.lesson.memory) or not known.upstream or recall.advised:
            return None
        return Outcome(output=known.answer, score=REPEATED, offered=(known.id,), picked=(known.id,))


@dataclass(frozen=True)
class Majority:
    """The answer that leads the vote, if it can serve another input: a label, or one that recurs.

    The route passes if the nearest example is the owner's and says otherwise, or if a note applies.
    """

    name: ClassVar[RouteName] = "voted"
    needs_threshold: ClassVar[bool] = False

    async def propose(self, context: RouteContext) -> Outcome | None:
        format, recall = context.query.prompter.format, context.query.recall
        if not recall.neighbours or recall.advised or recall.lesson.rejected:
            return None
        answers = [memory.answer for memory in recall.neighbours]
        votes = tally(answers, ridge_weights(recall.similarity_N, recall.vectors_ND))
        vote = votes.pop(best := max(votes, key=votes.__getitem__))
        overruled = best != answers[0] and not recall.neighbours[0].upstream
        if overruled or not (format.reusable(best) or answers.count(best) > 2):
            return None
        score = calibrated(VOTE_PRIOR, [1, vote, vote - max([0.0, *votes.values()])])
        picked = (recall.neighbours[answers.index(best)].id,)
        return Outcome(output=best, score=min(score, REPEATED), offered=recall.ids, picked=picked)


WITHOUT_THE_MODEL: tuple[Route, ...] = (Exact(), Repeat(), Encoder(), Majority())
