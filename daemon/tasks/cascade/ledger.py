"""What upstream costs: the daily budget, and what local answers have saved."""

import hashlib
import time
from dataclasses import asdict, dataclass
from datetime import date, datetime
from statistics import fmean
from typing import Any, get_args

from habitd.daemon.agent.advisors import FixedBudget
from habitd.daemon.config.endpoint import Allowance, Upstream
from habitd.daemon.models.base import Usage
from habitd.store.errors import Unavailable
from habitd.store.events import Routed, Way
from habitd.store.log import Log
from habitd.store.traffic import Totals, Traffic

NO_AGENT = "-"  # stands for the agent of a request that is only relayed
RECENT = 1000  # requests, and audits


class Ledger:
    """Logs each request's way. All agents that use one URL and model share its day's spending."""

    def __init__(self, spec: Upstream, log: Log, traffic: Traffic) -> None:
        self.name = digest(spec.url, spec.model)
        self._log, self._traffic = log, traffic
        self._day, self._requests, self._cost = date.min, 0, 0.0

    def admit(self, spec: Upstream) -> None:
        """Counts a request before it is sent. Raises Unavailable if the day's budget is spent."""
        if why := self.exhausted(spec):
            raise Unavailable(why)
        self.count()

    def refund(self) -> None:
        """For a request that upstream did not answer."""
        self._requests = max(self._requests - 1, 0)

    def spent(self) -> tuple[int, float]:
        """Today's requests, and their cost."""
        if self._day != (today := date.today()):
            midnight = datetime(today.year, today.month, today.day).timestamp()
            self._day, (self._requests, self._cost) = (
                today,
                self._traffic.spent(self.name, midnight),
            )
        return self._requests, self._cost

    def count(self) -> None:
        self.spent()
        self._requests += 1

    def exhausted(self, spec: Upstream) -> str | None:
        requests, cost = self.spent()
        if spec.daily_requests is not None and requests >= spec.daily_requests:
            return f"upstream.daily_requests ({spec.daily_requests}) are used up for today"
        if spec.daily_budget is not None and cost >= spec.daily_budget:
            return f"upstream.daily_budget ({spec.daily_budget:g}) is spent for today"
        return None

    def record(
        self,
        spec: Upstream,
        agent: str,
        way: Way,
        start: float,
        prompt: str,
        usage: Usage = Usage(),
    ) -> None:
        """`start` is by the monotonic clock."""
        cost = usage.cost(spec.input_price, spec.output_price)
        self._cost += cost
        facts = {"seconds": round(time.monotonic() - start, 4), "cost": cost, **asdict(usage)}
        self._log.append(Routed(agent=agent, upstream=self.name, way=way, prompt=prompt, **facts))


@dataclass(frozen=True)
class MentorBudget:
    """Upstream mentors only while less than half of the day's budget is spent, by whomever.

    The rest is kept for tasks, whose callers are waiting.
    """

    spec: Upstream
    ledger: Ledger

    def left(self) -> Allowance:
        spec, (requests, cost) = self.spec, self.ledger.spent()
        return Allowance(
            requests=None if spec.daily_requests is None else spec.daily_requests // 2 - requests,
            money=None if spec.daily_budget is None else spec.daily_budget / 2 - cost,
            input_price=spec.input_price,
            output_price=spec.output_price,
        )

    def admit(self) -> None:
        FixedBudget(self.left()).admit()
        self.ledger.count()

    def settle(self, start: float, usage: Usage | None) -> None:
        if usage is None:
            self.ledger.refund()
        else:
            self.ledger.record(self.spec, NO_AGENT, "upstream", start, "", usage)

    def charge(self, start: float, usage: Usage) -> None:
        self.ledger.count()
        self.settle(start, usage)


def summary(traffic: Traffic, agent: str, spec: Upstream) -> dict[str, Any]:
    """A local answer is taken to save a mean request to upstream. Audits are taken off."""
    ways, losses = traffic.by_way(agent), traffic.audited_losses(agent, RECENT)
    local, asked, audits = (ways.get(way, Totals()) for way in ("local", "upstream", "audit"))
    recent, calls = traffic.recent_ways(agent, RECENT), max(asked.requests + audits.requests, 1)
    answered, spared = len(recent) - recent.count("audit"), local.requests - audits.requests
    waited = local.requests * (asked.seconds + audits.seconds) / calls - local.seconds
    return {
        "model": spec.model,
        "requests": {way: ways.get(way, Totals()).requests for way in get_args(Way)},
        "local_share": recent.count("local") / answered if answered else None,
        "audited_error": fmean(losses) if losses else None,
        "audited": len(losses),
        "max_error": spec.max_error,
        "spent": {"tokens": asked.tokens + audits.tokens, "money": asked.cost + audits.cost},
        "saved": {
            "seconds": round(waited, 1),
            "tokens": round(spared * (asked.tokens + audits.tokens) / calls),
            "money": spared * (asked.cost + audits.cost) / calls,
        },
    }


def digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
