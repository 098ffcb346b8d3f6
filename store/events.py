"""The facts that the log holds. Everything else is derived from these."""

import json
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter

from habitd.store.marks import Derived, Mark, Name, UserText, Without
from habitd.store.migrations import UPGRADES

VERSION = len(UPGRADES) + 1  # stamped on each new event

Answer: TypeAlias = Annotated[JsonValue, Mark.TRACED]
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

    topic: Name | None = None
    correlation: Name | None = None  # hex
    bare: bool = False  # that topic gets the output alone, and only a sure one


class Call(Record):
    tool: Name
    arguments: Annotated[dict[str, JsonValue], Mark.TRACED]


class Step(Record):
    call: Call
    result: UserText | None = None  # None while the call is under way, and for good if that is unknown
    failed: bool = False
    acts: bool = False  # it has side effects
    trial: bool = False  # it runs a query that the model gave as its answer
    withheld: bool = False  # it would have had side effects, and the task was not live
    via: Name | None = None  # the learnt tool that it is a part of


class Framing(Record):
    """What a chat request brings beside its last message."""

    system: UserText = ""
    earlier: Annotated[tuple[tuple[str, str], ...], Mark.UNTRACED] = ()  # (user, answer)
    steps: tuple[Annotated[Step, Without("call")], ...] = ()  # the caller's, for this message
    tools: Annotated[tuple[dict[str, JsonValue], ...], Mark.CONFIG] = ()
    must_call: bool = False
    json_schema: Annotated[dict[str, JsonValue] | None, Mark.CONFIG] = None
    max_tokens: int | None = None
    rejected: Annotated[tuple[Answer, ...], Mark.DERIVED] = ()  # wrong, by this message


class Asked(Record):
    kind: Literal["task"] = "task"
    agent: Name
    id: Name
    input: UserText
    subject: UserText | None = None
    reply: Reply | None = None
    unattended: bool = False  # nobody waits for it, so it may have no side effects
    framing: Framing | None = None


class Imported(Record):
    """An example: a task that arrives with its answer, and is never run."""

    kind: Literal["example"] = "example"
    agent: Name
    id: Name
    input: UserText
    expected: Answer
    subject: UserText | None = None


class Stepped(Record):
    """Logged before a call, and again with its result."""

    kind: Literal["step"] = "step"
    agent: Name
    id: Name
    number: int
    step: Step


class Invention(Record):
    """How the agent came by a task of its own."""

    world: Name  # of the environment
    way: Literal["explored", "varied", "quest", "mentor"]
    sources: dict[Name, int] = {}  # tasks, each with the fingerprint of an answer that must stand


class Invented(Record):
    """A task that the agent set itself, with a solution that a replay confirmed."""

    kind: Literal["invention"] = "invention"
    agent: Name
    id: Name
    input: UserText
    expected: Answer
    steps: tuple[Step, ...] = ()
    invention: Invention


class Practised(Record):
    """Self-questioning ended, or failed."""

    kind: Literal["practice"] = "practice"
    agent: Name
    report: Annotated[dict[str, JsonValue], Mark.REPORT] = {}
    error: UserText | None = None


class Answered(Record):
    kind: Literal["episode"] = "episode"
    agent: Name
    id: Name
    output: Answer
    confidence: float
    base: Name | None = None  # SHA-256 of the GGUF in service
    adapter: Name | None = None
    route: Route = "full"
    offered: tuple[Name, ...] = ()  # memories that were recalled
    picked: tuple[Name, ...] = ()  # memories that were shown to the model, or returned as they are
    chances: dict[Name, float] = {}  # of being picked, for those where a coin had a say
    prompt_tokens: int = 0
    output_tokens: int = 0
    error: UserText | None = None
    partial: UserText | None = None  # what the model had written when it was cut off
    unsure: bool = False
    baseline: Name | None = None  # the memory that a plain look-up would have answered from
    observed: tuple[int, ...] = ()  # observations that were shown


class Continued(Record):
    """A caller ran a call that it was given for a task, and was told what comes next."""

    kind: Literal["continuation"] = "continuation"
    agent: Name
    id: Name
    step: Step
    output: Answer


class Observed(Record):
    """A message that asks nothing. The latest of each topic may be shown with a task."""

    kind: Literal["observation"] = "observation"
    agent: Name
    topic: Name
    text: UserText
    subject: UserText | None = None


class Graded(Record):
    kind: Literal["feedback"] = "feedback"
    agent: Name
    id: Name
    reward: float | None = None
    expected: Answer = None
    comment: UserText | None = None


class Delivered(Record):
    kind: Literal["delivery"] = "delivery"
    agent: Name
    id: Name


class Routine(Record):
    """A learnt tool: a verified task, in which other values may take the parameters' places."""

    parameters: Annotated[dict[str, str], Mark.DERIVED]  # with their values in that task
    answer: Annotated[Answer, Mark.DERIVED] = None
    calls: Annotated[tuple[Call, ...], Mark.DERIVED] = ()


class Decision(Record):
    """A question that the model was asked about its memory, and what it chose."""

    question: Derived
    options: tuple[Derived, ...]
    choice: Derived


class Stance(Record):
    """What an owner's note says, by the word lists of the release that wrote the note."""

    topic: Derived
    affirms: bool
    points_at_task: bool  # the topic means little apart from the note's task


class Noted(Record):
    """A memory above the level of a trajectory."""

    kind: Literal["note"] = "note"
    agent: Name
    level: Literal["tip", "skill", "tool"]
    author: Author
    text: UserText
    cue: Derived  # what a task is compared with
    task: Name | None = None  # the one that it comes from
    input: UserText | None = None  # of that task
    rests_on: int | None = None  # fingerprint of the answer that must stay verified for that input
    mentions: tuple[Name, ...] = ()  # the labels, tools, tables and columns that it names
    phrase: Derived | None = None  # it applies only to tasks that have these words
    advice: Derived | None = None  # the text, less that phrase
    routine: Routine | None = None
    decision: Decision | None = None
    view: Name | None = None  # of the knowledge round that wrote it; it is shown only once adopted
    stance: Stance | None = None  # every logged note of the owner has one


class Tended(Record):
    """`restore` undoes a retirement or a merge."""

    kind: Literal["upkeep"] = "upkeep"
    agent: Name
    memory: Name
    action: Literal["pin", "unpin", "retire", "merge", "restore"]
    by: Author = "owner"
    into: Name | None = None
    reason: Annotated[str | None, Mark.REPORT] = None


class LookedUp(Record):
    """Maintenance found a note that resembles an older one."""

    kind: Literal["look-up"] = "look-up"
    agent: Name
    memory: Name
    found: Name
    similarity: float
    decision: Decision


class Credited(Record):
    """The reward that an episode's memories are credited with."""

    kind: Literal["credit"] = "credit"
    agent: Name
    id: Name
    reward: float
    checker: Literal["reward", "expected"]
    adapter: Name | None
    draw: float
    picked: tuple[Name, ...]
    chances: dict[Name, float]


class Replayed(Record):
    """A task with a verified answer was run twice: with a memory, and without it."""

    kind: Literal["replay"] = "replay"
    agent: Name
    id: Name
    memory: Name
    adapter: Name | None
    draw: float
    reward_with: float
    reward_without: float


class Reviewed(Record):
    """All feedback up to an event has been credited and written about; or memory was maintained."""

    kind: Literal["review"] = "review"
    agent: Name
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
    agent: Name
    weights: Name  # an adapter, the base's SHA-256, or the cycle whose own copy this is
    saw: int  # the last event before it began
    tasks: tuple[Name, ...]  # that it is done with
    candidates: int
    kept: tuple[Name, ...] = ()  # notes that gained consistently
    noise: tuple[Name, ...] = ()  # notes that lost consistently
    update: Update | None = None  # of the kept and the waiting notes together
    adopted: tuple[Name, ...] = ()
    waiting: tuple[Name, ...] = ()


class EvolutionRan(Record):
    kind: Literal["evolution"] = "evolution"
    agent: Name
    error: UserText | None = None


class Revised(Record):
    """A new version of the agent's knowledge."""

    kind: Literal["knowledge"] = "knowledge"
    agent: Name
    cause: Literal["round", "import", "promotion", "measure"]
    adapter: Name | None
    adopted: tuple[Name, ...] = ()  # for all weights; on promotion, all of that adapter's own
    archived: tuple[Name, ...] | None = None  # all that this adapter does without, if that changes


class Staged(Record):
    """A stage of co-evolution began. An interrupted cycle goes on from the last one."""

    kind: Literal["stage"] = "stage"
    agent: Name
    copy_id: Name  # the `weights` of the cycle's rounds
    checkpoint: Name  # kept beside the adapters until the cycle ends
    sha256: Name
    minutes: float  # the cycle's budget
    done: float  # the share of it that is spent
    informed: bool  # the cycle's copy of the knowledge beat none, and is frozen for this stage
    restarted_at: int | None  # the number of rounds after which that copy last began anew, empty
    stalls: int  # stages in a row without it
    tasks: tuple[Name, ...] = ()  # in the weights by now, and named by no earlier stage
    notes: tuple[Name, ...] = ()


class CycleRan(Record):
    """Training ended, or found nothing to do. An interrupted cycle leaves none, so it stays due."""

    kind: Literal["cycle"] = "cycle"
    agent: Name
    saw: int  # the last event before it began
    base: Name | None = None  # SHA-256 of the GGUF in service
    error: UserText | None = None


class Lineage(Record):
    """What a job holds, and so what its adapter will have learnt."""

    agent: Name
    base: Name  # SHA-256 of the GGUF that it was trained for
    parent: Name | None
    tasks: tuple[Name, ...]
    notes: tuple[Name, ...] = ()  # that its prompts showed, or that it was quizzed on
    saw: int  # the last event before its job was drawn up
    held_out_below: float


class Shipped(Lineage):
    """A job went to another machine. Its adapter is taken back only while this is not erased."""

    kind: Literal["shipment"] = "shipment"
    job: Name
    weights: Name  # a digest of the base model's safetensors
    parts: Annotated[dict[str, JsonValue], Mark.REPORT] = {}


class Retriever(Record):
    """Tuned weights for the embedder, in an adapter's folder. They passed a test of their own."""

    sha256: Name
    embedder: Name


class Trained(Lineage):
    kind: Literal["adapter"] = "adapter"
    adapter: Name
    sha256: Name
    retriever: Retriever | None = None
    evolved: tuple[Name, ...] = ()  # notes that are adopted if it is promoted
    report: Annotated[dict[str, JsonValue], Mark.REPORT] = {}


class Judged(Record):
    """The gate's verdict. Promotion puts the adapter in service; refusal takes it out."""

    kind: Literal["verdict"] = "verdict"
    agent: Name
    adapter: Name
    promoted: bool
    provisional: bool = False
    held_out: int
    tested: int
    fixed: int
    broke: int
    reason: Annotated[str, Mark.REPORT]
    changed: dict[int, bool] = {}  # tasks by their places: true if fixed, false if broken


class Calibrated(Record):
    """From what score each shortcut lost nothing on held-out tasks. None means from no score."""

    kind: Literal["calibration"] = "calibration"
    agent: Name
    setup: Name  # a digest of the models and the prompt that it was measured with
    adapter: Name | None
    saw: int  # it says nothing about memories since this event
    held_out_below: float = 0.0  # memories with a lower draw are not in the adapter
    agreement: float | None = None  # of the neighbours, for the model not to run
    confidence: float | None = None  # in the answer to a brief prompt, for it to stand


class Gauged(Record):
    """How the signs of an answer bear on its being right, as held-out tasks showed."""

    kind: Literal["gauge"] = "gauge"
    agent: Name
    setup: Name
    adapter: Name | None
    held_out: int
    weights: tuple[float, ...]


class RolledBack(Record):
    kind: Literal["rollback"] = "rollback"
    agent: Name
    adapter: Name


class Erased(Record):
    """Some payloads were deleted, in the transaction that logs this. It names nobody."""

    kind: Literal["erasure"] = "erasure"
    agent: Name
    events: tuple[int, ...]
    adapters: tuple[Name, ...] = ()
    kin: tuple[int, ...] = ()  # tasks that stay, and have the input of one that went
    retrain: bool = False


class Purged(Record):
    """No file holds any more of what this agent's earlier erasures deleted."""

    kind: Literal["purge"] = "purge"
    agent: Name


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

TaskEvent: TypeAlias = (
    Asked
    | Imported
    | Invented
    | Stepped
    | Answered
    | Continued
    | Graded
    | Delivered
    | Credited
    | Replayed
)
"""The events whose `id` names a task."""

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
