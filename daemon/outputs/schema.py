"""A JSON Schema of any draft: checks values against it, and follows its references."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import regex
from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, FormatChecker
from jsonschema.exceptions import SchemaError, UnknownType, best_match
from jsonschema.validators import validator_for
from pydantic import JsonValue
from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.patterns import is_pattern
from habitd.store.errors import HabitError

MOST_CASES = 64

_DRAFTS = (Draft202012Validator, Draft7Validator, Draft4Validator)  # if a schema names none
_FORMATS = FormatChecker(())
_FORMATS.checks("regex", raises=regex.error)(is_pattern)

Part = dict[str, Any]
"""A schema inside another, or the whole."""


class Schema:
    def __init__(self, schema: Any, source: str) -> None:
        """Raises HabitError if the schema is not valid."""
        schema = {} if schema is True else schema
        if not isinstance(schema, dict):
            raise HabitError(f"{source} must be a JSON object")
        self.value: Part = schema
        try:
            draft = _draft_of(schema)
            self._targets = _targets(schema, draft)
        except SchemaError as error:
            raise HabitError(f"{source} is not a JSON schema: {error.message[:200]}") from None
        except RecursionError:
            raise HabitError(f"{source} is nested too deeply") from None
        except (AttributeError, TypeError, ValueError) as error:  # what no metaschema looks at
            raise HabitError(f"{source} is not a JSON schema: {error}") from None
        self._possible: dict[int, Part] = {}  # by `id`
        self._validator = draft(schema, registry=Registry())  # an empty registry fetches nothing

    def check(self, value: JsonValue) -> None:
        """Raises Invalid."""
        try:
            error = best_match(self._validator.iter_errors(value))
        except OverflowError:
            raise Invalid("it holds a number that is too large") from None
        except Unresolvable as missing:
            raise Invalid(f"the schema refers to something that it lacks: {missing}") from None
        except TimeoutError:
            raise Invalid("a pattern of the schema takes too long to match it") from None
        except (regex.error, UnknownType, TypeError, ValueError) as fault:
            raise Invalid(f"the schema cannot be applied to it: {str(fault)[:200]}") from None
        except BaseException as fault:  # met inside rpds, the recursion limit becomes a Rust panic
            if type(fault).__name__ not in ("RecursionError", "PanicException"):
                raise
            raise Invalid("the schema refers to itself without end") from None
        if error:
            place = f" (at {error.json_path})" if error.path else ""
            raise Invalid(f"{error.message[:200]}{place}")

    def target(self, part: Part) -> Part | bool:
        """What the part refers to: True if it has no reference, and False if that leads nowhere."""
        return self._targets.get(id(part), True)

    def cases(self, part: Part | bool) -> list[Sequence[Part]]:
        """For each way through the part's `anyOf` and `oneOf`, the parts that then all hold."""
        tried = itertools.islice(self._cases([(part, ())], ()), MOST_CASES)
        return [case for case in tried if case is not None]

    def is_possible(self, part: Part | bool, within: Sequence[Part] = ()) -> bool:
        """False if the part is `false`, contradicts itself, leads nowhere, or never ends."""
        if not isinstance(part, dict) or any(part is outer for outer in within):
            return part is True
        if id(part) not in self._possible and any(
            all(self.is_possible(inner, (*within, part)) for inner in _required(case))
            for case in self.cases(part)
            if not any(map(self._contradicts, case))
        ):
            self._possible[id(part)] = part
        return id(part) in self._possible

    def _contradicts(self, part: Part) -> bool:
        """Whether no value of the part's `enum` has its `type`."""
        if "enum" not in part or "type" not in part:
            return False
        typed = Draft202012Validator({"type": part["type"]})
        with suppress(UnknownType, TypeError):  # of draft 3
            return not any(map(typed.is_valid, part["enum"]))
        return False

    def _cases(
        self, left: list[tuple[Any, tuple[int, ...]]], met: Sequence[Part]
    ) -> Iterator[Sequence[Part] | None]:
        """`left` has each part with the ids of those that led to it. A dead end yields None."""
        if not left:
            yield met
            return
        (part, path), *rest = left
        if part is False or id(part) in path:
            yield None
        elif not isinstance(part, dict) or any(part is one for one in met):
            yield from self._cases(rest, met)
        else:
            always, path = [self.target(part), *part.get("allOf", ())], (*path, id(part))
            for chosen in itertools.product(part.get("anyOf", [True]), part.get("oneOf", [True])):
                inner = [(one, path) for one in (*always, *chosen) if one is not True]
                yield from self._cases([*inner, *rest], (*met, part))


def required_names(case: Sequence[Part]) -> list[str]:
    lists = (part["required"] for part in case if isinstance(part.get("required"), list))
    return [*dict.fromkeys(name for names in lists for name in names)]


def _required(case: Sequence[Part]) -> list[Any]:
    """The schemas of the properties that each value of this case has."""
    names = required_names(case) if any(part.get("type") == "object" for part in case) else []
    return [part.get("properties", {}).get(name, True) for part in case for name in names]


def _draft_of(schema: Part) -> Any:
    """The draft that the schema names, or else the latest under which it is valid."""
    drafts: list[Any] = [validator_for(schema, default=one) for one in _DRAFTS]
    errors = []
    for draft in dict.fromkeys(drafts):
        try:
            draft.check_schema(schema, format_checker=_FORMATS)
            return draft
        except SchemaError as error:
            errors.append(error)
    raise errors[0]


def _targets(schema: Part, draft: Any) -> dict[int, Part | bool]:
    """What each reference leads to, by the `id` of the part that holds it."""
    rules: Specification[Any] = specification_with(draft.ID_OF(draft.META_SCHEMA) or "")
    targets, seen = dict[int, Part | bool](), set[int]()
    within = [(schema, Registry[Any]().resolver_with_root(rules.create_resource(schema)))]
    referred: list[Any] = []
    while within or referred:
        is_referred = not within
        part, resolver = (within or referred).pop()
        if isinstance(part, bool) or id(part) in seen:
            continue
        if is_referred:  # it lies under a key of the author's own, where nothing has checked it
            draft.check_schema(part, format_checker=_FORMATS)
        seen.add(id(part))
        for inner in rules.subresources_of(part):
            if isinstance(inner, dict):
                within.append((inner, resolver.in_subresource(rules.create_resource(inner))))
        if (reference := reference_of(part)) is not None:
            targets[id(part)] = False
            with suppress(Unresolvable):
                found = resolver.lookup(reference)
                targets[id(part)] = found.contents
                referred.append((found.contents, found.resolver))
    return targets


def reference_of(part: Part) -> str | None:
    return next(
        (part[key] for key in ("$ref", "$dynamicRef", "$recursiveRef") if key in part), None
    )
