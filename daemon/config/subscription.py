"""A `[subscriptions.NAME]` table: how other programs' messages become an agent's."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Literal, Self

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import AfterValidator, Field, model_validator

from habitd.daemon.config.network import Topic
from habitd.daemon.config.section import Section
from habitd.daemon.text import as_text
from habitd.store.errors import HabitError


def _as_json_text(value: object) -> object:
    return as_text(value) if isinstance(value, dict | list | bool) else value


class _Jinja(ImmutableSandboxedEnvironment):
    def getattr(self, obj: object, attribute: str) -> object:
        """`value.items` is the message's field, and no method of a dict."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


_STRICT = _Jinja(undefined=jinja2.StrictUndefined, finalize=_as_json_text)
_LENIENT = _Jinja(undefined=jinja2.ChainableUndefined)


@lru_cache(maxsize=256)
def _template(source: str, *, lenient: bool = False) -> jinja2.Template:
    try:
        return (_LENIENT if lenient else _STRICT).from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"is no Jinja: {error.message}") from None


def _as_test(condition: str) -> jinja2.Template:
    return _template(f"{{% if {condition} %}}1{{% endif %}}", lenient=True)


def _topic_filter(topic: str) -> str:
    *levels, last = topic.split("/")
    wild = [level for level in (*levels, last) if {"+", "#"} & set(level) and len(level) > 1]
    if not topic or wild or "#" in levels or not topic.isprintable():
        raise ValueError("is no MQTT topic filter: + is a whole level, and # the whole last one")
    return topic


Jinja = Annotated[str, AfterValidator(lambda source: _template(source) and source)]


class Subscription(Section):
    agent: str
    topic: Annotated[str, AfterValidator(_topic_filter)]
    kind: Literal["task", "observation"] = "task"
    template: Jinja = "{{ payload }}"
    when: Annotated[str, AfterValidator(lambda source: _as_test(source) and source)] = "true"
    debounce: float = Field(0, ge=0)
    id: Jinja | None = None
    subject: Jinja | None = None
    answer_topic: Topic | None = None
    answer: Literal["result", "output"] = "result"

    @model_validator(mode="after")
    def _asks_if_it_wants_an_answer(self) -> Self:
        if self.kind == "observation" and (self.answer_topic or self.id):
            raise ValueError('`answer_topic` and `id` need kind = "task"')
        return self

    def wants(self, message: Mapping[str, object]) -> bool:
        """Whether `when` holds. A condition on a field that is missing, or null, is false."""
        try:
            return bool(_as_test(self.when).render(message))
        except (jinja2.UndefinedError, TypeError):
            return False
        except Exception as error:
            raise HabitError(f"`when` failed: {error}") from None

    def fields(self, message: Mapping[str, object]) -> dict[str, str]:
        """Renders a task's fields. The message is put in as text, and never run as a template."""
        sources = {"input": self.template, "id": self.id, "subject": self.subject}
        try:
            rendered = {key: _template(one).render(message) for key, one in sources.items() if one}
        except Exception as error:
            raise HabitError(f"its template does not fit the message: {error}") from None
        return {key: text for key, text in rendered.items() if text or key == "input"}
