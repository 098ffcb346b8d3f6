"""What a job will cost, worked out before torch is loaded."""

from pathlib import Path
from statistics import fmean

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.config.job import TrainConfig, TrainingJob
from habitd.daemon.config.report import Estimate, TrainingReport
from habitd.daemon.models import card, download
from habitd.daemon.models.base import Prompt

SAMPLED = 200  # examples whose tokens are counted
# Operations a second in training. The CPU's are for one core, and measured; a GPU's is assumed.
RATES = {"float32": 60e9, "bf16": 105e9, "gpu": 12e12}
CPU_ROOM = 2.2e9  # bytes of torch itself, activations and the optimiser


def estimate(agent: Agent, job: TrainingJob) -> Estimate:
    recipe, parameters = job.recipe, download.parameters(job.base)
    footprint = card.planned(recipe.rank, qlora=recipe.qlora, bf16=recipe.bf16)
    on_gpu = footprint.bytes(download.shapes(job.base)) + card.TORCH_CONTEXT
    kind = _kind(recipe, on_gpu)
    memory = on_gpu if kind == "gpu" else _cpu_bytes(parameters, kind, qlora=recipe.qlora)
    fresh = sum(example.fresh for example in job.examples) or len(job.examples)
    measured = _measured_minutes(agent, on_cpu=kind != "gpu")
    tokens = _tokens_each(job, agent.prompter)
    each = measured or _calculated_minutes(parameters, tokens, kind, job.threads)
    one_pass = each * fresh / (1 - recipe.rehearsal * (fresh < len(job.examples)))
    return Estimate(
        device="GPU" if kind == "gpu" else "CPU",
        parameters=parameters,
        gigabytes=round(memory / 1e9, 1),
        pass_minutes=round(one_pass, 2),
        minutes=round(min(recipe.minutes, 0.5 + one_pass * recipe.passes), 1),
        measured=bool(measured),
    )


def _cpu_bytes(parameters: int, kind: str, *, qlora: bool) -> float:
    """The weights, the sampler's copy of them in llama.cpp, and the rest."""
    weights = 1 if qlora else 2 if kind == "bf16" else 4
    return (weights + 1.1) * parameters + CPU_ROOM


def _calculated_minutes(parameters: int, tokens: float, kind: str, threads: int) -> float:
    """Minutes for one example, at two operations for each weight, token and pass.

    A CPU makes one forward and one backward pass. A GPU repeats the forward one, to save memory.
    """
    passes, rate = (3, RATES[kind]) if kind == "gpu" else (2, RATES[kind] * threads**0.8)
    return 2 * passes * parameters * tokens / rate / 60


def _kind(recipe: TrainConfig, on_gpu: int) -> str:
    if recipe.device in ("cuda", "mps") or (recipe.device == "auto" and _gpu_holds(on_gpu)):
        return "gpu"
    info = Path("/proc/cpuinfo")
    has_bf16 = recipe.bf16 and info.exists() and "avx512_bf16" in info.read_text()
    return "bf16" if has_bf16 else "float32"


def _gpu_holds(needed: int) -> bool:
    if card.torch_is_for_cpu() or not card.has_driver():
        return False
    return needed <= max((one.total for one in card.nvidia_cards()), default=needed)


def _tokens_each(job: TrainingJob, prompter: Prompter) -> float:
    """Tokens for each example. A prompt trains all its examples, and a step shares one opening."""
    sample, tokens = job.examples[:SAMPLED], prompter.tokens
    tasks = [example.memory for example in sample]
    turns = [(prompter.shortened(one.input), prompter.format.write(one.answer)) for one in tasks]
    in_step = job.recipe.batch * fmean(len(example.shown) + 1 for example in sample)
    opening = tokens.count_prompt(Prompt(prompter.system, (), ""))
    return fmean(map(tokens.count_turn, turns)) + opening / in_step


def _measured_minutes(agent: Agent, *, on_cpu: bool) -> float | None:
    """Minutes for each example in the latest cycle on such a device, if that was long enough."""
    for adapter in reversed(agent.adapters.all()):
        last = TrainingReport.of(adapter.trained)
        here = adapter.trained.base == agent.adapters.base and not last.job and last.device
        if here and (last.device == "cpu") == on_cpu and last.passes * last.fresh >= 100:
            tuning = last.retriever.minutes if last.retriever else 0
            return (last.minutes - tuning) / (last.passes * last.fresh)
    return None
