"""Stand-ins for the models, so that everything around them is tested quickly."""

import hashlib
import json
import re
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from llguidance import LLMatcher

from habitd.daemon.background import BackgroundPauser
from habitd.daemon.config.report import TrainingReport
from habitd.daemon.models.base import Generation
from habitd.daemon.models.local import LocalPolicy
from habitd.daemon.models.template import ChatTemplate
from habitd.store import adapters

MARKERS = {"<s>": 256, "</s>": 257}


class Bytes:
    """A token for each byte, and two control tokens."""

    template = "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}<s>assistant:"
    bos, eos = "<s>", "</s>"

    def markup(self, text):
        pieces = re.split("(</?s>)", text)
        return tuple(t for p in pieces for t in ([MARKERS[p]] if p in MARKERS else self.text(p)))

    def text(self, text):
        return tuple(text.encode())

    def decode(self, tokens):
        spelt = {token: marker.encode() for marker, token in MARKERS.items()}
        raw = b"".join(spelt.get(token) or bytes([token]) for token in tokens)
        return raw.decode(errors="replace")

    def ends_turn(self, token):
        return token == MARKERS["</s>"]


class Words:
    """Texts are near if they share words."""

    identity, width = "words", 128

    def __init__(self):
        self.calls = 0

    def embed(self, text):
        self.calls += 1
        vector = np.full(self.width, 0.01, np.float32)
        for word in re.findall(r"\w+", text.lower()):
            vector[hashlib.sha256((self.identity + word).encode()).digest()[0] % self.width] += 1
        return vector / np.linalg.norm(vector)

    def covers(self, texts):
        return True


@lru_cache(maxsize=256)
def check_grammar(grammar):
    error = LLMatcher.validate_grammar(LLMatcher.grammar_from_lark(grammar))
    assert not error, f"the real model could not compile this grammar: {error}"


class Model:
    """Says what its adapter's file says, if it has one; else the first of `says` not banned.

    `script` comes before both: from a prompt's text to what it says. Asked about its memory, it
    takes the option in `decides` for that ability, or else the first. A request's grammar must
    compile, but does not constrain the answer.
    """

    def __init__(self):
        self.says, self.requests, self.problem = ["no idea"], [], None
        self.before_answering, self.prepared = None, []
        self.probability, self.needs_turns = 0.5, 0
        self.script, self.decides, self.decisions = lambda prompt: None, {}, []

    async def prepare(self, request):
        check_grammar(request.grammar)
        self.prepared.append(request.adapter)

    async def generate(self, request):
        generation = await self.answer(request)
        for token in generation.tokens if request.stream else ():
            yield (token,)
        yield generation

    async def answer(self, request):
        check_grammar(request.grammar)
        if ability := request.agent.partition(" ")[2]:
            return self.decide(ability, request)
        self.requests.append(request)
        if self.before_answering:
            await self.before_answering()
        able = request.adapter and Bytes().decode(request.prompt).count("user:") > self.needs_turns
        says = [Path(request.adapter).read_text()] if able else self.says
        says = self.script(Bytes().decode(request.prompt)) or says
        options = [(*text.encode(), request.stop) for text in says]
        allowed = [o for o in options if not any(o[: len(b)] == b for b in request.banned)]
        tokens = (allowed or options)[0][: request.max_tokens + 1]
        return Generation(
            tokens=tokens, probability=self.probability, closest_call=0 if allowed[1:] else None
        )

    def decide(self, ability, request):
        self.decisions.append(prompt := Bytes().decode(request.prompt))
        first = request.grammar.partition("OPTION: ")[2].split(" | ")[0]
        first = json.loads(first) if first.startswith('"') else "no idea"  # of free text
        choice = self.decides.get(ability, lambda _: first)(prompt)
        return Generation(tokens=(*choice.encode(), request.stop), probability=0.9, closest_call=0)

    @property
    def last_prompt(self):
        return Bytes().decode(self.requests[-1].prompt)


def runtime(live, background, pauser, embedder, base="base-1", entailment=None):
    """A Runtime on two token models that read bytes."""
    # Slow to import, and a scripted worker starts often.
    from habitd.daemon.models.runtime import Foreground, Runtime

    template = ChatTemplate(Bytes())
    return Runtime(
        gguf=Path("model.gguf"),
        base=base,
        tokens=template,
        embedder=embedder,
        pauser=pauser,
        policy=Foreground(LocalPolicy(live, template), pauser),
        background=LocalPolicy(background, template),
        beside_trainer=LocalPolicy(background, template),
        entailment=entailment,
    )


class Models:
    """What `Core.open` takes in place of the real ones. The trainer's adapter says `teaches`."""

    def __init__(self):
        self.policy, self.embedder, self.base = Model(), Words(), "base-1"
        self.teaches, self.jobs = "yes", []
        self.entailment = None

    @asynccontextmanager
    async def load(self, config):
        pauser = BackgroundPauser()
        yield runtime(self.policy, self.policy, pauser, self.embedder, self.base, self.entailment)

    async def trainer(self, job, folder, report, pauser, on_checkpoint):
        self.jobs.append(job)
        for name in (adapters.SERVED, adapters.WEIGHTS, adapters.SETTINGS):
            (folder / name).write_text(self.teaches)
        return TrainingReport(steps=1, passes=1)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path
