"""The facts that the log holds. Everything else is derived from these."""

import json
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter

from habitd.store.migrations import UPGRADES

VERSION = len(UPGRADES) + 1  # stamped on each new event

Answer: TypeAlias = JsonValue
"""An output or expected value. None always means that there is no answer."""


Route: TypeAlias = Literal["remembered", "tool", "voted", "brief", "full"]
"""How an answer came about: from this very input's memory, from a learnt tool, from the neighbours
alone, from the model with a brief prompt, or from the model with its memories."""

Ability: TypeAlias = Literal["select", "use", "write", "maintain"]
Author: TypeAlias = Literal["owner", "agent"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Reply(Record):
    """The result is owed to MQTT, and to this response topic too if there is one."""

    topic: str | None = None
    correlation: str | None = None  # hex
    bare: bool = False  # that topic gets the output alone, and only a sure one


class Call(Record):
    tool: str
    arguments: dict[str, JsonValue]


class Step(Record):
    call: Call
    result: str | None = None  # None while the call is under way, and for good if that is unknown
    failed: bool = False
    acts: bool = False  # it has side effects
    trial: bool = False  # it runs a query that the model gave as its answer
    withheld: bool = False  # it would have had side effects, and the task was not live
    via: str | None = None  # the learnt tool that it is a part of


class Framing(Record):
    """What a chat request brings beside its last message."""

    system: str = ""
    earlier: tuple[tuple[str, str], ...] = ()  # turns: the user's text, and the answer's
    steps: tuple[Step, ...] = ()  # calls that the caller has made for this message
    tools: tuple[dict[str, JsonValue], ...] = ()
    must_call: bool = False
    json_schema: dict[str, JsonValue] | None = None
    max_tokens: int | None = None
    rejected: tuple[Answer, ...] = ()  # what this message says was wrong


class Asked(Record):
    kind: Literal["task"] = "task"
    agent: str
    id: str
    input: str
    subject: str | None = None
    reply: Reply | None = None
    unattended: bool = False  # nobody waits for it, so it may have no side effects
    framing: Framing | None = None


class Imported(Record):
    """An example: a task that arrives with its answer, and is never run."""

    kind: Literal["example"] = "example"
    agent: str
    id: str
    input: str
    expected: Answer
    subject: str | None = None


class Stepped(Record):
    """Logged before a call, and again with its result."""

    kind: Literal["step"] = "step"
    agent: str
    id: str
    number: int
    step: Step


class Invention(Record):
    """How the agent came by a task of its own."""

    world: str  # of the environment
    way: Literal["explored", "varied", "quest", "mentor"]
    sources: dict[str, int] = {}  # tasks, each with the fingerprint of an answer that must stand


class Invented(Record):
    """A task that the agent set itself, with a solution that a replay confirmed."""

    kind: Literal["invention"] = "invention"
    agent: str
    id: str
    input: str
    expected: Answer
    steps: tuple[Step, ...] = ()
    invention: Invention


class Practised(Record):
    """Self-questioning ended, or failed."""

    kind: Literal["practice"] = "practice"
    agent: str
    report: dict[str, JsonValue] = {}
    error: str | None = None


class Answered(Record):
    kind: Literal["episode"] = "episode"
    agent: str
    id: str
    output: Answer
    confidence: float
    base: str | None = None  # SHA-256 of the GGUF in service
    adapter: str | None = None
    route: Route = "full"
    offered: tuple[str, ...] = ()  # memories that were recalled
    picked: tuple[str, ...] = ()  # memories that were shown to the model, or returned as they are
    chances: dict[str, float] = {}  # of being picked, for those where a coin had a say
    prompt_tokens: int = 0
    output_tokens: int = 0
    error: str | None = None
    partial: str | None = None  # what the model had written when it was cut off
    unsure: bool = False
    baseline: str | None = None  # the memory that a plain look-up would have answered from
    observed: tuple[int, ...] = ()  # observations that were shown


class Continued(Record):
    """A caller ran a call that it was given for a task, and was told what comes next."""

    kind: Literal["continuation"] = "continuation"
    agent: str
    id: str
    step: Step
    output: Answer


class Observed(Record):
    """A message that asks nothing. The latest of each topic may be shown with a task."""

    kind: Literal["observation"] = "observation"
    agent: str
    topic: str
    text: str
    subject: str | None = None


class Graded(Record):
    kind: Literal["feedback"] = "feedback"
    agent: str
    id: str
    reward: float | None = None
    expected: Answer = None
    comment: str | None = None


class Delivered(Record):
    kind: Literal["delivery"] = "delivery"
    agent: str
    id: str


class Routine(Record):
    """A learnt tool: a verified task, in which other values may take the parameters' places."""

    parameters: dict[str, str]  # each with its value in that task
    answer: Answer = None
    calls: tuple[Call, ...] = ()


class Decision(Record):
    """A question that the model was asked about its memory, and what it chose."""

    question: str
    options: tuple[str, ...]
    choice: str


class Stance(Record):
    """What an owner's note says, by the word lists of the release that wrote the note."""

    topic: str
    affirms: bool
    points_at_task: bool  # the topic means little apart from the note's task


class Noted(Record):
    """A memory above the level of a trajectory."""

    kind: Literal["note"] = "note"
    agent: str
    level: Literal["tip", "skill", "tool"]
    author: Author
    text: str
    cue: str  # what a task is compared with
    task: str | None = None  # the one that it comes from
    input: str | None = None  # of that task
    rests_on: int | None = None  # fingerprint of the answer that must stay verified for that input
    mentions: tuple[str, ...] = ()  # the labels, tools, tables and columns that it names
    phrase: str | None = None  # it applies only to tasks that have these words
    advice: str | None = None  # the text, less that phrase
    routine: Routine | None = None
    decision: Decision | None = None
    view: str | None = None  # of the knowledge round that wrote it; it is shown only once adopted
    stance: Stance | None = None  # every logged note of the owner has one


class Tended(Record):
    """`restore` undoes a retirement or a merge."""

    kind: Literal["upkeep"] = "upkeep"
    agent: str
    memory: str
    action: Literal["pin", "unpin", "retire", "merge", "restore"]
    by: Author = "owner"
    into: str | None = None
    reason: str | None = None


class LookedUp(Record):
    """Maintenance found a note that resembles an older one."""

    kind: Literal["look-up"] = "look-up"
    agent: str
    memory: str
    found: str
    similarity: float
    decision: Decision


class Credited(Record):
    """The reward that an episode's memories are credited with."""

    kind: Literal["credit"] = "credit"
    agent: str
    id: str
    reward: float
    checker: Literal["reward", "expected"]
    adapter: str | None
    draw: float
    picked: tuple[str, ...]
    chances: dict[str, float]


class Replayed(Record):
    """A task with a verified answer was run twice: with a memory, and without it."""

    kind: Literal["replay"] = "replay"
    agent: str
    id: str
    memory: str
    adapter: str | None
    draw: float
    reward_with: float
    reward_without: float


class Reviewed(Record):
    """All feedback up to an event has been credited and written about; or memory was maintained."""

    kind: Literal["review"] = "review"
    agent: str
    saw: int
    maintained: bool = False


class Update(Record):
    """What a change of knowledge did to the held-out tasks that it bears on."""

    errors: int
    corrected: int
    successes: int
    preserved: int


class Evolved(Record):
    """A knowledge round."""

    kind: Literal["round"] = "round"
    agent: str
    weights: str  # an adapter, the base's SHA-256, or the cycle whose own copy this is
    saw: int  # the last event before it began
    tasks: tuple[str, ...]  # that it is done with
    candidates: int
    kept: tuple[str, ...] = ()  # notes that gained consistently
    noise: tuple[str, ...] = ()  # notes that lost consistently
    update: Update | None = None  # of the kept and the waiting notes together
    adopted: tuple[str, ...] = ()
    waiting: tuple[str, ...] = ()


class EvolutionRan(Record):
    kind: Literal["evolution"] = "evolution"
    agent: str
    error: str | None = None


class Revised(Record):
    """A new version of the agent's knowledge."""

    kind: Literal["knowledge"] = "knowledge"
    agent: str
    cause: Literal["round", "import", "promotion", "measure"]
    adapter: str | None
    adopted: tuple[str, ...] = ()  # for all weights; on promotion, all of that adapter's own
    archived: tuple[str, ...] | None = None  # all that this adapter does without, if that changes


class Staged(Record):
    """A stage of co-evolution began. An interrupted cycle goes on from the last one."""

    kind: Literal["stage"] = "stage"
    agent: str
    copy_id: str  # the `weights` of the cycle's rounds
    checkpoint: str  # kept beside the adapters until the cycle ends
    sha256: str
    minutes: float  # the cycle's budget
    done: float  # the share of it that is spent
    informed: bool  # the cycle's copy of the knowledge beat none, and is frozen for this stage
    restarted_at: int | None  # the number of rounds after which that copy last began anew, empty
    stalls: int  # stages in a row without it
    tasks: tuple[str, ...] = ()  # in the weights by now, and named by no earlier stage
    notes: tuple[str, ...] = ()


class CycleRan(Record):
    """Training ended, or found nothing to do. An interrupted cycle leaves none, so it stays due."""

    kind: Literal["cycle"] = "cycle"
    agent: str
    saw: int  # the last event before it began
    base: str | None = None  # SHA-256 of the GGUF in service
    error: str | None = None


class Lineage(Record):
    """What a job holds, and so what its adapter will have learnt."""

    agent: str
    base: str  # SHA-256 of the GGUF that it was trained for
    parent: str | None
    tasks: tuple[str, ...]
    notes: tuple[str, ...] = ()  # that its prompts showed, or that it was quizzed on
    saw: int  # the last event before its job was drawn up
    held_out_below: float


class Shipped(Lineage):
    """A job went to another machine. Its adapter is taken back only while this is not erased."""

    kind: Literal["shipment"] = "shipment"
    job: str
    weights: str  # a digest of the base model's safetensors
    parts: dict[str, JsonValue] = {}


class Retriever(Record):
    """Tuned weights for the embedder, in an adapter's folder. They passed a test of their own."""

    sha256: str
    embedder: str


class Trained(Lineage):
    kind: Literal["adapter"] = "adapter"
    adapter: str
    sha256: str
    retriever: Retriever | None = None
    evolved: tuple[str, ...] = ()  # notes that are adopted if it is promoted
    report: dict[str, JsonValue] = {}


class Judged(Record):
    """The gate's verdict. Promotion puts the adapter in service; refusal takes it out."""

    kind: Literal["verdict"] = "verdict"
    agent: str
    adapter: str
    promoted: bool
    provisional: bool = False
    held_out: int
    tested: int
    fixed: int
    broke: int
    reason: str
    changed: dict[int, bool] = {}  # tasks by their places: true if fixed, false if broken


class Calibrated(Record):
    """From what score each shortcut lost nothing on held-out tasks. None means from no score."""

    kind: Literal["calibration"] = "calibration"
    agent: str
    setup: str  # a digest of the models and the prompt that it was measured with
    adapter: str | None
    saw: int  # it says nothing about memories since this event
    held_out_below: float = 0.0  # memories with a lower draw are not in the adapter
    agreement: float | None = None  # of the neighbours, for the model not to run
    confidence: float | None = None  # in the answer to a brief prompt, for it to stand


class Gauged(Record):
    """How the signs of an answer bear on its being right, as held-out tasks showed."""

    kind: Literal["gauge"] = "gauge"
    agent: str
    setup: str
    adapter: str | None
    held_out: int
    weights: tuple[float, ...]


class RolledBack(Record):
    kind: Literal["rollback"] = "rollback"
    agent: str
    adapter: str


class Erased(Record):
    """Some payloads were deleted, in the transaction that logs this. It names nobody."""

    kind: Literal["erasure"] = "erasure"
    agent: str
    events: tuple[int, ...]
    adapters: tuple[str, ...] = ()
    kin: tuple[int, ...] = ()  # tasks that stay, and have the input of one that went
    retrain: bool = False


class Purged(Record):
    """No file holds any more of what this agent's earlier erasures deleted."""

    kind: Literal["purge"] = "purge"
    agent: str


Event: TypeAlias = (
    Asked
    | Imported
    | Stepped
    | Invented
    | Practised
    | Answered
    | Graded
    | Delivered
    | Noted
    | Tended
    | LookedUp
    | Credited
    | Replayed
    | Reviewed
    | Evolved
    | EvolutionRan
    | Revised
    | Staged
    | CycleRan
    | Shipped
    | Trained
    | Judged
    | Calibrated
    | RolledBack
    | Erased
    | Purged
    | Continued
    | Observed
    | Gauged
)

_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


def parse(body: str, version: int) -> Event:
    """Reads a payload that was written at `version` as an event of today's version."""
    if version == VERSION:
        return _EVENT.validate_json(body)
    if version > VERSION:
        raise ValueError(f"an event has version {version}, newer than {VERSION}: upgrade habitd")
    fields = json.loads(body)
    try:
        for upgrade in UPGRADES[version - 1 :]:
            upgrade(fields)
    except (KeyError, TypeError) as error:
        raise ValueError(f"an event of version {version} is damaged: {error!r}") from None
    return _EVENT.validate_python(fields)
