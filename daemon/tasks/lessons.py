"""Which feedback on an input settles its answer in a chat, and which is only an example there."""

from collections.abc import Iterable, Sequence

from habitd.daemon.memory.trajectories import Trajectories
from habitd.store.context import Context, Turns, context_of, stands_alone
from habitd.store.events import ChatContext
from habitd.store.experience import Lesson, Task, holding, lesson
from habitd.store.outputs import Output


def earlier_turns(task: Task) -> Turns:
    return task.framing.earlier if task.framing else ()


def surely_holding(tasks: Iterable[Task], earlier: Turns) -> list[Task]:
    """As `holding`, less the tasks that may have leant on another chat than this one."""
    return [task for task in holding(tasks, earlier) if not (earlier and _may_lean(task, earlier))]


def lesson_for(
    task: Task, alike: Sequence[Task], trajectories: Trajectories
) -> tuple[Lesson, bool]:
    """The lesson of the graded tasks with this input, and whether it is only an example here."""
    earlier = earlier_turns(task)
    known, sure = trajectories.after(earlier, task.input), surely_holding(alike, earlier)

    def fits_here(answer: Output) -> bool:
        chat = ChatContext(earlier=earlier)
        context = context_of(task.input, answer, chat, follow_up=False) if earlier else None
        return bool(context and context.borrowed)

    # What was wrong in another chat may be just what this one speaks of.
    rejected = tuple(a for a in known.rejected if a in lesson(sure).rejected or not fits_here(a))
    if known.memory and known.memory.seq in {one.seq for one in sure}:
        return Lesson(known.memory, rejected), False
    own = lesson(one for one in sure if earlier_turns(one)).memory if known.memory else None
    bound = lesson(one for one in alike if one.context and not one.context.borrowed).memory
    live = [m for m in (own, known.memory, bound) if m and trajectories.state(m) == "live"]
    example = next((memory for memory in live if memory.answer not in rejected), None)
    return Lesson(example, rejected), example is not None


def _may_lean(task: Task, earlier: Turns) -> bool:
    chat, episode = task.framing, task.episode
    answer = task.expected or (episode.output if episode else None)
    if task.context or not (answer and chat and chat.earlier):
        return False
    return not (Context(chat.earlier).matches(earlier) or stands_alone(task.input, answer, chat))
