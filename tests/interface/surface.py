"""The public surface as `{place: {name: "fact | fact"}}`, and what a later one has lost of it."""

import inspect
import json
import re
from enum import EnumType
from importlib.metadata import entry_points
from typing import Annotated, Literal, get_args, get_origin

import typer

import habitd
from habitd import environments
from habitd.daemon.cli.app import app
from habitd.daemon.config.schema import Config
from habitd.daemon.environments.games import GameOptions
from habitd.daemon.environments.home import House
from habitd.store.marks import Mark, Without

OR, REQUIRED = " | ", "(required)"
NAMED = (".agents", ".arms", ".parts")  # their members are alike
# Their keys are data, or differ by the kind of event.
OPAQUE = re.compile(r".*\.(arguments|chances|changed|parameters|payload|sources|ways)")
TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def facts(*some):
    return OR.join(dict.fromkeys(filter(None, some)))


def takes(kind):
    if get_origin(kind) is list:  # it may be given once, or several times
        return ["list", *takes(*get_args(kind))]
    if isinstance(kind, EnumType):
        return [one.value for one in kind]
    return get_args(kind) if get_origin(kind) is Literal else [kind.__name__]


def commands(command=None, place="habitd"):
    """Arguments go by their position, since their names are only in the help."""
    command, found = command or typer.main.get_command(app), {}
    for at, one in enumerate(one for one in command.params if one.param_type_name == "argument"):
        found[f"argument {at + 1}"] = one
    for one in (one for one in command.params if one.param_type_name == "option"):
        found |= {flag: one for flag in one.opts + one.secondary_opts if "completion" not in flag}
    line = {
        name: facts(
            *takes(one.type_descriptor.annotation),
            one.default is not None and f"default {one.default}",
        )
        for name, one in found.items()
    }
    yield place, line | {REQUIRED: facts(*(name for name in found if found[name].required))}
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{place} {name}")


def keys(place, table, definitions=None):
    """Of a table's JSON Schema, and of the tables in it."""
    definitions, line, inner = definitions or table.get("$defs"), {}, []

    def forms(schema):
        schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        return [form for one in schema.get("anyOf", ()) for form in forms(one)] or [schema]

    for name, key in table["properties"].items():
        kinds = []
        for form in forms(key):
            kinds += form.get("enum") or [form.get("const") or form.get("type")]
            kinds += [f"of {one}" for one in form.get("items", {}).get("enum", ())]
            each = form.get("additionalProperties")
            for path, one in [(name, form), *([(f"{name}.NAME", *forms(each))] if each else [])]:
                inner += keys(f"{place}.{path}", one, definitions) if "properties" in one else ()
        plain = not isinstance(default := key.get("default", {}), dict)
        line[name] = facts(*kinds, plain and f"default {default}")
    return [(place, line | {REQUIRED: facts(*table.get("required", ()))}), *inner]


def signature(function):
    def spelt(annotation):  # without the modules and the erasure marks, which are internal
        if get_origin(annotation) is Annotated:
            kind, *metadata = get_args(annotation)
            limits = [one for one in metadata if not isinstance(one, Mark | Without)]
            annotation = Annotated[kind, *limits] if limits else kind
        text = "" if annotation is inspect.Signature.empty else inspect.formatannotation(annotation)
        return re.sub(r"(\w+\.)+(?=\w)", "", text)

    whole = inspect.signature(function, eval_str=True)
    given = [one for one in whole.parameters.values() if not re.match(r"self\b|\*", str(one))]
    line = {
        one.name: facts(
            spelt(one.annotation),
            one.kind is not one.KEYWORD_ONLY and f"position {at + 1}",
            one.default is not one.empty and f"default {one.default}",
        )
        for at, one in enumerate(given)
    }
    if inspect.isfunction(function):
        line["(returns)"] = "async " * inspect.iscoroutinefunction(function)
        line["(returns)"] += spelt(whole.return_annotation)
    return line | {REQUIRED: facts(*(one.name for one in given if one.default is one.empty))}


def names(module):
    for name in module.__all__:
        place, thing = f"{module.__name__}.{name}", getattr(module, name)
        yield place, signature(thing) if callable(thing) else {"(value)": repr(thing)}
        for key, method in inspect.getmembers(thing, inspect.isfunction):
            if method.__module__.startswith("habitd") and re.match("[a-z]|__enter|__exit", key):
                yield f"{place}.{key}", signature(method)


def declared():
    plugged = entry_points(group="habitd.environments")
    return dict(
        [
            *commands(),
            *keys("config", Config.model_json_schema()),
            *keys("options of home", House.model_json_schema()),
            *keys("options of textworld", GameOptions.model_json_schema()),
            *names(habitd),
            *names(environments),
            ("entry points", {one.name: "" for one in plugged if callable(one.load())}),
        ]
    )


class Replies(dict):
    def add(self, place, value, path="$"):
        """Notes the JSON type of each key, with a line for each object. Returns the value."""
        if isinstance(value, list):
            for one in value:
                self.add(place, one, f"{path}[]")
        elif isinstance(value, dict) and not OPAQUE.fullmatch(path):
            for key, one in value.items():
                line = self.setdefault(f"{place} {path}", {})
                members = [(f"{key}[]", each) for each in one] if isinstance(one, list) else []
                for name, each in [(key, one), *members]:
                    kinds = [TYPES.get(type(each), "number"), *line.get(name, "").split(OR)]
                    line[name] = facts(*sorted(kinds))
                self.add(place, one, f"{path}.{'NAME' if path.endswith(NAMED) else key}")
        return value


def accepts_as_much(name, then, now):
    return now <= then if name == REQUIRED else then <= now


def has_the_same_type(name, then, now):
    """A key that was only seen as null has no known type."""
    return then == {"null"} or (then - {"null"} <= now <= then)


def broken(then, now, kept):
    def apart(text):
        return set(text.split(OR)) - {""}

    for place, line in then.items():
        for name, was in line.items():
            if (today := now.get(place, {}).get(name)) is None:
                if not name.endswith("[]"):  # a list may be empty this time
                    yield f"{place}: {name} is gone"
            elif not kept(name, apart(was), apart(today)):
                yield f"{place}: {name} was `{was}`, and is `{today}`"


def as_text(surface):
    lines = (f"  {json.dumps(place)}: {json.dumps(line)}" for place, line in surface.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"
