"""The log's events and their nested records. All other state is derived from them."""

import json
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, JsonValue, TypeAdapter

from habitd.store.marks import Derived, Mark, Name, UserText, Without
from habitd.store.migrations import UPGRADES
from habitd.store.outputs import Output
from habitd.store.records import Call, Record, Step
from habitd.store.rules import Rule

VERSION = len(UPGRADES) + 1  # stamped on each new event

TracedOutput: TypeAlias = Annotated[Output, Mark.TRACED]


RouteName: TypeAlias = Literal[
    "remembered", "tool", "encoder", "voted", "brief", "full", "upstream", "declined", "rule",
    "house",
]  # fmt: skip
"""The source of an answer: the same input's memory, a learnt tool, the fine-tuned encoder, the
neighbours' vote, the model with a brief prompt, the model with its memories, upstream, none as the
input is outside the agent's job, an owner's rule, or a house's names and commands."""
Way: TypeAlias = Literal["local", "upstream", "audit", "fallback", "refused"]
Part: TypeAlias = Literal["adapter", "encoder"]

Ability: TypeAlias = Literal["select", "use", "write", "maintain"]
Author: TypeAlias = Literal["owner", "agent"]


class Reply(Record):
    """Asks for a task's result to be published over MQTT, and also to `topic` if that is set."""

    topic: Name | None = None
    correlation: Name | None = None  # hex
    bare: bool = False  # `topic` gets only the output, and nothing if the answer is unsure


class ChatContext(Record):
    """The parts of a chat request other than its last message."""

    system: UserText = ""
    earlier: Annotated[tuple[tuple[str, str], ...], Mark.UNTRACED] = ()  # (user, answer)
    steps: tuple[Annotated[Step, Without("call")], ...] = ()  # the caller's, for this message
    tools: Annotated[tuple[dict[str, JsonValue], ...], Mark.CONFIG] = ()
    must_call: bool = False
    json_schema: Annotated[dict[str, JsonValue] | None, Mark.CONFIG] = None
    max_tokens: int | None = None
    rejected: Annotated[tuple[Output, ...], Mark.DERIVED] = ()  # wrong, by this message
    digest: Name | None = None  # with an upstream: of the system prompt, tools and schema as sent


class Asked(Record):
    kind: Literal["task"] = "task"
    agent: Name
    id: Name
    input: UserText
    subject: UserText | None = None
    reply: Reply | None = None
    unattended: bool = False  # no caller waits, so side effects are not allowed
    framing: ChatContext | None = None


class Imported(Record):
    """An example: a task that arrives with its answer, and is never run."""

    kind: Literal["example"] = "example"
    agent: Name
    id: Name
    input: UserText
    expected: TracedOutput
    subject: UserText | None = None


class Stepped(Record):
    """A tool call. Logged before the call, and again with its result."""

    kind: Literal["step"] = "step"
    agent: Name
    id: Name
    number: int
    step: Step


class Invention(Record):
    """The origin of a task that the agent generated."""

    world: Name  # of the environment
    way: Literal["explored", "varied", "quest", "mentor"]
    sources: dict[Name, int] = {}  # tasks, each with the fingerprint of an answer that must stand


class Invented(Record):
    """A task that the agent generated, with a solution that a replay confirmed."""

    kind: Literal["invention"] = "invention"
    agent: Name
    id: Name
    input: UserText
    expected: TracedOutput
    steps: tuple[Step, ...] = ()
    invention: Invention


class Practised(Record):
    """A run of task generation ended or failed."""

    kind: Literal["practice"] = "practice"
    agent: Name
    report: Annotated[dict[str, JsonValue], Mark.REPORT] = {}
    error: UserText | None = None


class Answered(Record):
    kind: Literal["episode"] = "episode"
    agent: Name
    id: Name
    output: TracedOutput | None
    confidence: float
    base: Name | None = None  # SHA-256 of the GGUF in service
    adapter: Name | None = None
    encoder: Name | None = None  # in service, so it gave the answer or may have steered it
    route: RouteName = "full"
    offered: tuple[Name, ...] = ()  # memories that were recalled
    picked: tuple[Name, ...] = ()  # memories that were shown to the model, or returned as they are
    chances: dict[Name, float] = {}  # of being picked, for memories that were picked at random
    prompt_tokens: int = 0
    output_tokens: int = 0
    error: UserText | None = None
    partial: UserText | None = None  # what the model had written when it was cut off
    unsure: bool = False
    fallback: bool = False  # upstream was to answer, and could not
    out_of_scope: bool = False  # the input was unlike the agent's examples and descriptions
    baseline: Name | None = None  # the memory that a plain look-up would have answered from
    observed: tuple[int, ...] = ()  # observations that were shown
    follow_up: bool = False  # by the word lists, the input points back at its chat
    left_out: dict[Name, tuple[tuple[int, int], ...]] = {}  # spans of the "input", or of a memory


class Audited(Record):
    """Upstream's answer to a task that was answered locally."""

    kind: Literal["audit"] = "audit"
    agent: Name
    id: Name
    output: TracedOutput


class Routed(Record):
    """A request to an agent with an upstream: who answered it, and at what cost."""

    kind: Literal["routing"] = "routing"
    agent: Name
    upstream: Name  # a digest of its URL and model
    way: Way
    prompt: Name  # as `ChatContext.digest`
    prompt_tokens: int  # upstream's
    output_tokens: int
    seconds: float
    cost: float


class Compared(Record):
    """A local answer was compared with upstream's. The local share rests on these alone."""

    kind: Literal["comparison"] = "comparison"
    agent: Name
    setup: Name  # a digest of upstream, the job and the prompt
    score: float
    loss: float
    weight: float
    audit: bool  # the local answer was served


class Continued(Record):
    """A caller returned the result of a task's tool call, and got the next output."""

    kind: Literal["continuation"] = "continuation"
    agent: Name
    id: Name
    step: Step
    output: TracedOutput | None


class Observed(Record):
    """A message that needs no answer. The latest of each topic may be shown with a task."""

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
    expected: TracedOutput | None = None
    comment: UserText | None = None
    withdrawn: bool = False  # all of the task's earlier feedback is undone


class Delivered(Record):
    kind: Literal["delivery"] = "delivery"
    agent: Name
    id: Name


class AnswerTemplate(Record):
    """A learnt tool: a verified task, in which other values may take the parameters' places."""

    parameters: Annotated[dict[str, str], Mark.DERIVED]  # with their values in that task
    answer: Annotated[Output | None, Mark.DERIVED] = None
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
    slot: Derived | None = None  # what has one value at a time, such as the place of a key
    value: Derived | None = None


class Noted(Record):
    """A note: a tip, a skill or a learnt tool."""

    kind: Literal["note"] = "note"
    agent: Name
    level: Literal["tip", "skill", "tool"]
    author: Author
    text: UserText
    cue: Derived  # the text that retrieval compares with a task
    task: Name | None = None  # the task that the note comes from
    input: UserText | None = None  # of that task
    rests_on: int | None = None  # fingerprint of the answer that must stay verified for that input
    mentions: tuple[Name, ...] = ()  # the labels, tools, tables and columns that the note names
    phrase: Derived | None = None  # the note applies only to tasks with these words
    advice: Derived | None = None  # the text without that phrase
    routine: AnswerTemplate | None = None
    decision: Decision | None = None
    view: Name | None = None  # set by a knowledge round; such a note is shown only once adopted
    stance: Stance | None = None  # every logged note of the owner has one
    rules: Annotated[tuple[Rule, ...], Mark.DERIVED] = ()  # applied, in place of showing the text
    rest: Derived | None = None  # the sentences of the text that gave no rule
    dated: int | None = None  # of a note that takes another's place: that one's rank


class MemoryEdited(Record):
    """A change to a memory's state. `restore` undoes a retirement or a merge."""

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
    """Feedback up to event `saw` was credited and turned into notes, or memory was maintained."""

    kind: Literal["review"] = "review"
    agent: Name
    saw: int
    maintained: bool = False


class Update(Record):
    """The effect of a change of knowledge on the held-out tasks that it applies to."""

    errors: int
    corrected: int
    successes: int
    preserved: int


class Evolved(Record):
    """A knowledge round."""

    kind: Literal["round"] = "round"
    agent: Name
    weights: Name  # an adapter, the base's SHA-256, or a cycle's `copy_id`
    saw: int  # the last event before the round began
    tasks: tuple[Name, ...]  # that the round has finished with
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
    archived: tuple[Name, ...] | None = None  # all notes hidden from this adapter, if changed


class Staged(Record):
    """A stage of co-evolution began. An interrupted cycle goes on from the last one."""

    kind: Literal["stage"] = "stage"
    agent: Name
    copy_id: Name  # the `weights` of the cycle's rounds
    checkpoint: Name  # kept beside the adapters until the cycle ends
    sha256: Name
    minutes: float  # the cycle's budget
    done: float  # the share of the budget that is spent
    informed: bool  # the cycle's copy of the knowledge beat none, and is frozen for this stage
    restarted_at: int | None  # the number of rounds after which that copy last began anew, empty
    stalls: int  # consecutive stages that were not informed
    tasks: tuple[Name, ...] = ()  # in the weights by now, and named by no earlier stage
    notes: tuple[Name, ...] = ()


class CycleRan(Record):
    """Training ended, or found nothing to do. An interrupted cycle leaves none, and stays due."""

    kind: Literal["cycle"] = "cycle"
    agent: Name
    saw: int  # the last event before the cycle began
    base: Name | None = None  # SHA-256 of the GGUF in service
    error: UserText | None = None


class Lineage(Record):
    """The tasks and notes in a training job, and so in its adapter."""

    agent: Name
    base: Name  # SHA-256 of the GGUF that the adapter is for
    parent: Name | None
    tasks: tuple[Name, ...]
    notes: tuple[Name, ...] = ()  # shown in the job's prompts or quizzes
    saw: int  # the last event before the job was built
    held_out_below: float


class JobExported(Lineage):
    """A job was exported. Its adapter can be imported only while this event is not erased."""

    kind: Literal["shipment"] = "shipment"
    job: Name
    weights: Name  # a digest of the base model's safetensors
    parts: Annotated[dict[str, JsonValue], Mark.REPORT] = {}


class Retriever(Record):
    """Tuned embedder weights in an adapter's folder. They serve until an encoder does."""

    sha256: Name
    embedder: Name


class Trained(Lineage):
    """A candidate: a LoRA adapter, `vN`, or a fine-tuned encoder, `eN`."""

    kind: Literal["adapter"] = "adapter"
    part: Part = "adapter"
    adapter: Name
    sha256: Name
    retriever: Retriever | None = None
    form: Name | None = None  # of an encoder: a digest of the labels, tools or schema of its time
    evolved: tuple[Name, ...] = ()  # notes that are adopted if the adapter is promoted
    report: Annotated[dict[str, JsonValue], Mark.REPORT] = {}


class OpenTest(Record):
    """The evidence so far on an adapter that is neither proved nor refuted."""

    against: Name | None  # the incumbent
    tasks: tuple[int, ...]  # the seq of each that was tested; 0 for a quest
    gains: tuple[float, ...]  # on each of them
    likelihood_lead: float
    owners_lead: float
    tokens: int
    incumbent_tokens: int
    leads_alone: bool = False  # its language model is the better one, where no encoder answers
    split_since: int | None = None  # from this event on, half of the tasks go to the incumbent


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
    changed: dict[int, bool] = {}  # by the task's seq: true if fixed, false if broken
    threshold: float | None = None  # of an encoder: the probability from which it answers alone
    open_test: OpenTest | None = None  # it is on probation if promoted, and else shadows


class ThresholdsFitted(Record):
    """The lowest score at which each shortcut lost nothing on held-out tasks. None disables it."""

    kind: Literal["calibration"] = "calibration"
    agent: Name
    setup: Name  # a digest of the models and the prompt that were measured
    adapter: Name | None
    saw: int  # the thresholds do not cover memories after this event
    held_out_below: float = 0.0  # memories with a lower draw are not in the adapter
    agreement: float | None = None  # of the neighbours, needed to skip the model
    confidence: float | None = None  # needed to accept the answer to a brief prompt

    @property
    def by_route(self) -> dict[RouteName, float | None]:
        return {route: getattr(self, field) for route, field in _THRESHOLD_FIELDS.items()}

    def with_threshold(self, route: RouteName, threshold: float | None) -> Self:
        return self.model_copy(update={_THRESHOLD_FIELDS[route]: threshold})


_THRESHOLD_FIELDS: dict[RouteName, str] = {"voted": "agreement", "brief": "confidence"}


class ConfidenceFitted(Record):
    """Weights that turn an answer's features into a confidence, fitted on held-out tasks."""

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
    """Payloads were deleted in the transaction that logs this event. Holds no user text."""

    kind: Literal["erasure"] = "erasure"
    agent: Name
    events: tuple[int, ...]
    adapters: tuple[Name, ...] = ()
    kin: tuple[int, ...] = ()  # remaining tasks with the same input as an erased one
    retrain: bool = False


class Purged(Record):
    """The files were rewritten, so none holds text from this agent's earlier erasures."""

    kind: Literal["purge"] = "purge"
    agent: Name


class Renamed(Record):
    """An agent, or a label or tool of its answers, has a new name in all earlier events."""

    kind: Literal["rename"] = "rename"
    agent: Name  # if the agent is renamed, its new name
    what: Literal["agent", "label"]
    old: Name
    new: Name
    retrain: bool = False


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
    | MemoryEdited
    | LookedUp
    | Credited
    | Replayed
    | Reviewed
    | Evolved
    | EvolutionRan
    | Revised
    | Staged
    | CycleRan
    | JobExported
    | Trained
    | Judged
    | ThresholdsFitted
    | RolledBack
    | Erased
    | Purged
    | Continued
    | Observed
    | ConfidenceFitted
    | Renamed
    | Audited
    | Routed
    | Compared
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
    | Audited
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
