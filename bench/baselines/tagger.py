"""A tagger as in JointBERT: one head names the tool, and one tags each argument's words.

Values of an argument are swapped between examples. Flat JSON is a call to one nameless tool.
It starts from the same pretrained model as habitd's encoder.
"""

import math
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from transformers import AutoModel, AutoTokenizer

from baselines.clock import Clock
from baselines.encoders import MOST_TOKENS, mean_pooled
from baselines.spans import WORD, Piece, best_spans, cast, pieces
from baselines.workload import Answers, Workload, singly
from habitd.daemon.models.encoder import base_for

BODY_RATE, HEAD_RATE, BATCH, SWAPPED = 2e-4, 3e-3, 16, 0.5
MOST_PASSES, FEWEST_STEPS = 60, 300

Example = tuple[str, list[Piece]]  # a tool's name, and the input


class Tagger(nn.Module):
    def __init__(self, body: Path, schemas: dict[str, dict[str, Any]]) -> None:
        """`schemas` has the schema of each argument of each tool."""
        super().__init__()
        self.schemas, self.tools = schemas, [*schemas]
        self.names = sorted({name for arguments in schemas.values() for name in arguments})
        self.tokenizer = AutoTokenizer.from_pretrained(body)
        self.body = AutoModel.from_pretrained(body, dtype=torch.float32)
        self.body.get_input_embeddings().requires_grad_(False)  # they would take most of each step
        sizes = (len(self.tools), 1 + 2 * len(self.names))
        self.heads = nn.ModuleList(nn.Linear(self.body.config.hidden_size, n) for n in sizes)
        self.dropout = nn.Dropout(0.1)

    def forward(self, texts: list[list[str]]) -> tuple[torch.Tensor, list[dict[int, torch.Tensor]]]:
        """The tools' logits, and for each text the tags' logits at each word's first token."""
        batch = self.tokenizer(
            texts,
            is_split_into_words=True,
            padding=True,
            truncation=True,
            max_length=MOST_TOKENS,
            return_tensors="pt",
        )
        states_BTD = self.dropout(self.body(**batch).last_hidden_state)
        by_word: list[dict[int, torch.Tensor]] = [{} for _ in texts]
        for row, tags_TK in enumerate(self.heads[1](states_BTD)):
            for word, tags_K in zip(batch.word_ids(row), tags_TK, strict=True):
                if word is not None:
                    by_word[row].setdefault(word, tags_K)
        return self.heads[0](mean_pooled(states_BTD, batch["attention_mask"])), by_word

    def loss(self, batch: Sequence[Example]) -> torch.Tensor:
        tools_BC, by_word = self([[w for _, words in text for w in words] for _, text in batch])
        tools_B = torch.tensor([self.tools.index(tool) for tool, _ in batch])
        logits, wanted = [], []
        for (_, text), words in zip(batch, by_word, strict=True):
            tags = [self._tag(name, at) for name, part in text for at in range(len(part))]
            logits += words.values()
            wanted += [tags[word] for word in words]
        tagging = cross_entropy(torch.stack(logits), torch.tensor(wanted))
        return cross_entropy(tools_BC, tools_B) + 2 * tagging

    @torch.inference_mode()
    def predict(self, text: str) -> tuple[str, dict[str, Any]]:
        words = [*WORD.finditer(text)]
        tools_1C, [by_word] = self([[word[0] for word in words]])
        tool, words = self.tools[tools_1C.argmax()], [words[at] for at in by_word]
        names = [*self.schemas[tool]]
        allowed = [0, *(self._tag(name, at) for name in names for at in (0, 1))]
        log_p_WK = torch.stack([*by_word.values()])[:, allowed].log_softmax(-1).numpy()
        values = {
            name: cast(text[words[first].start() : words[last].end()], self.schemas[tool][name])
            for name, (first, last) in best_spans(log_p_WK, names).items()
        }
        return tool, {name: value for name, value in values.items() if value is not None}

    def _tag(self, name: str | None, place: int) -> int:
        return 2 * self.names.index(name) + 1 + (place > 0) if name in self.names else 0


def answer(workload: Workload) -> Answers:
    body, start, format = (
        base_for("auto", workload.inputs, tags=True),
        time.monotonic(),
        workload.format,
    )
    listed = {tool.name: tool.parameters for tool in format.tools} or {"": format.json_schema}
    values = [one.value for one in workload.expected]
    calls = [(v["name"], v["arguments"]) if format.tools else ("", v) for v in values]
    given = [*zip(workload.inputs, calls, strict=True)]
    examples = [(tool, pieces(text, arguments)) for text, (tool, arguments) in given]
    model = Tagger(body, {tool: listed[tool].get("properties", {}) for tool, _ in calls})

    groups = [{"params": part.parameters()} for part in (model.body, model.heads)]
    optimizer = torch.optim.AdamW(groups, fused=True)
    steps = max(MOST_PASSES * math.ceil(len(examples) / BATCH), FEWEST_STEPS)
    clock = Clock(start + workload.seconds - 1, steps, BODY_RATE, HEAD_RATE)
    batches = _batches(examples, random.Random(0))
    model.train()
    while not clock.done:
        model.loss(next(batches)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        clock.set_rates(optimizer)
        optimizer.step()
        optimizer.zero_grad()
    model.eval()
    seconds = time.monotonic() - start

    respelt = {  # values that the examples write in another case than their inputs do
        (name, str(value).lower()): value
        for text, (_, arguments) in given
        for name, value in arguments.items()
        if str(value) not in text
    }

    def ask(text: str) -> object:
        tool, found = model.predict(text)
        found = {name: respelt.get((name, str(v).lower()), v) for name, v in found.items()}
        return {"name": tool, "arguments": found} if format.tools else found

    outputs, ms = singly(ask, workload.asked)
    return Answers(outputs=outputs, ms=ms, seconds=seconds, details={"steps": clock.steps})


def _batches(examples: Sequence[Example], rng: random.Random) -> Iterator[list[Example]]:
    """Endless batches of similar lengths, in which some values come from other examples."""
    seen = defaultdict(list)
    for _, text in examples:
        for name, words in text:
            seen[name].append(words)

    def swapped(name: str | None, words: list[str]) -> Piece:
        return name, rng.choice(seen[name]) if name and rng.random() < SWAPPED else words

    while True:
        varied = [(tool, [swapped(*piece) for piece in text]) for tool, text in examples]
        varied.sort(key=lambda one: sum(len(words) for _, words in one[1]) * rng.uniform(1, 2))
        batches = [varied[at : at + BATCH] for at in range(0, len(varied), BATCH)]
        yield from rng.sample(batches, len(batches))
