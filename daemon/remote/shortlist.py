"""A server takes no logits from the vote. So the vote says which answers the model may choose."""

from dataclasses import dataclass

from habitd.daemon.agent.policy import Request, Tokenizer
from habitd.store.wording import has_phrase

REACH = 6.0  # logits of the vote that the model can overturn


@dataclass(frozen=True)
class Shortlist:
    """Best first. With neither answers nor openings, the model may say anything."""

    answers: tuple[str, ...] = ()
    openings: tuple[str, ...] = ()

    @classmethod
    def of(cls, request: Request, tokenizer: Tokenizer) -> "Shortlist":
        answers, openings = dict.fromkeys(request.options, 0.0), dict[str, float]()
        for favour in request.favours:
            text = tokenizer.decode(favour.opening)
            if not request.options or text in answers:
                (answers if favour.opening[-1] == request.stop else openings)[text] = favour.bonus
        for ban in request.banned:
            answers.pop(tokenizer.decode(ban), None)
        floor = max([*answers.values(), *openings.values()], default=0.0) - REACH
        if not request.options and (floor <= 0 or request.banned):
            return cls()
        answering, opening = (
            tuple(text for text in sorted(some, key=lambda t: -some[t]) if some[text] >= floor)
            for some in (answers, openings)
        )
        return cls(answering, opening)

    @property
    def closed(self) -> bool:
        return bool(self.answers and not self.openings)

    def named_in(self, said: str) -> str | None:
        named = (one for one in self.answers if one == said or has_phrase(said, one))
        return max(named, key=len, default=None)
