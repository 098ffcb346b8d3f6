"""An agent's `upstream` entry of the status, in words."""

from collections.abc import Iterator, Mapping
from typing import Any


def describe_savings(agent: str, upstream: Mapping[str, Any]) -> Iterator[str]:
    lead = f"{agent}, in front of {upstream['model']}:"
    if upstream["local_share"] is None:
        yield f"{lead} no request yet"
        return
    saved, ways = upstream["saved"], upstream["requests"].items()
    money = f", {saved['money']:z,.4f} in money" if upstream["spent"]["money"] else ""
    yield f"{lead} {upstream['local_share']:.0%} of recent requests answered locally"
    yield f"  requests: {', '.join(f'{count:,} {way}' for way, count in ways if count)}"
    yield f"  audited error: {_audited_error(upstream)}; the bound is {upstream['max_error']:.1%}"
    yield f"  saved, by estimate: {saved['seconds']:z,.1f} s, {saved['tokens']:,} tokens{money}"


def _audited_error(upstream: Mapping[str, Any]) -> str:
    """By the rule of three, fewer than 3 / bound audits could not show the bound in any case."""
    if not (audits := upstream["audited"]):
        return "no audit yet"
    differed = f"{upstream['audited_error'] * audits:.0f} of {audits:,} differed"
    if audits < 3 / upstream["max_error"]:
        return f"too few audits for a rate ({differed})"
    return f"{upstream['audited_error']:.1%} ({differed})"
