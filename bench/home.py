"""habitd as the voice agent of a real Home Assistant, beside its built-in matcher.

Needs `make .peers/home-assistant`. The house and the sentences are in bench/household/, and are
model-labelled. A run resumes after each language.
"""

import argparse
import hashlib
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import habitd
from common.harness import BENCH, ResultCache, Stream, cpu, print_json, with_interval
from household import figures, playing
from household.assistant import INTEGRATIONS
from household.figures import Figures, Trial
from household.house import HERE, LANGUAGES
from household.sentences import HALVES, read_phrases, read_sentences

PARTS = ("matcher", "untaught", "corrected")


def options() -> argparse.Namespace:
    arguments = argparse.ArgumentParser(description=__doc__)
    add = arguments.add_argument
    kinds = dict.fromkeys(one.kind for one in read_sentences("development"))
    add("data", nargs="?", help="not read: the sentences are in no public stream")
    add("--half", choices=HALVES, default="test", help="tune on development only")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="run only these")
    add("--languages", nargs="+", choices=LANGUAGES, default=LANGUAGES, help="run only these")
    add("--kinds", nargs="+", choices=[*kinds], default=[*kinds], help="say only these")
    add("--integration", choices=INTEGRATIONS, default=INTEGRATIONS[0])
    add("--minutes", type=float, default=0.0, help="of `habitd practice` first, in each house")
    add("--config", type=Path, help="one with an agent `home`, in place of the one from `init`")
    add("--verbose", action="store_true", help="print each failure, with its calls and reply")
    add("--out", type=Path, default=BENCH / "results")
    add("--json", action="store_true", help="print one object of named figures")
    given = arguments.parse_args()
    if not given.minutes >= 0:
        arguments.error("--minutes must be 0 or more")
    if given.config and not given.config.is_file():
        arguments.error(f"there is no file {given.config}")
    return given


def cache_for(given: argparse.Namespace, *settings: object) -> ResultCache:
    """Keyed by habitd's data files too, as the agent's words are among them."""
    digest = hashlib.sha256()
    for folder in sorted(Path(habitd.__file__).parent.glob("*/")):
        for path in sorted(folder.resolve().rglob("*.toml")):
            digest.update(path.read_bytes())
    key = (given.half, given.kinds, digest.hexdigest(), *settings)
    return ResultCache(given.out.absolute(), Stream(HERE, "home"), key)


def with_matcher(given: argparse.Namespace, language: str) -> list[Trial]:
    sentences = chosen(given, language)
    work = partial(playing.with_matcher, language, sentences)
    return figures.trials(sentences, cache_for(given).once(f"matcher-{language}", work)["untaught"])


def with_habitd(given: argparse.Namespace, language: str) -> tuple[list, list, Figures]:
    """The untaught trials, those of the phrases, and the times of what came before."""
    sentences = chosen(given, language) if "untaught" in given.parts else []
    phrases = [one for one in read_phrases(given.half) if one.first.language == language]
    phrases = phrases if "corrected" in given.parts else []
    how = {"integration": given.integration, "minutes": given.minutes, "config": given.config}
    config = given.config and given.config.read_bytes()
    cache = cache_for(given, how, config, len(sentences), len(phrases))
    work = partial(playing.with_habitd, language, sentences, phrases, **how)
    played = cache.once(f"habitd-{language}", work)
    before = {
        "first_ms": played["first"]["ms"],
        "practice_minutes": played.get("practice_minutes", 0),
    }
    return figures.trials(sentences, played["untaught"]), figures.teaching(phrases, played), before


def chosen(given: argparse.Namespace, language: str) -> list:
    sentences = read_sentences(given.half)
    return [one for one in sentences if one.language == language and one.kind in given.kinds]


def print_failures(ours: Sequence[Trial], theirs: Sequence[Trial]) -> None:
    """habitd's, or the matcher's if it ran alone. A phrase is expected to fail at first."""
    for trial in ours or theirs:
        claims = [f"false claim of a {claim}" for claim in trial.claims] if ours else []
        if claims or (trial.faults and trial.sentence.kind != "phrase"):
            print(trial.account([*trial.faults, *claims]), file=sys.stderr)


def print_tables(groups: dict[str, Figures], overall: Figures) -> None:
    print(f"{cpu()}. Intervals are 95%: Wilson's, and paired for the lead.")
    if groups:
        names = [name for name in ("untaught", "matcher", "lead") if name in groups["all"]]
        print(f"\n| | Sentences | {' | '.join(f'`{name}`' for name in names)} |")
        print("|---" * (len(names) + 2) + "|")
    for group, row in groups.items():
        cells = (with_interval(row, name, "+" if name == "lead" else "") for name in names)
        print(f"| {group} | {row['sentences']} | {' | '.join(cells)} |")
    print("\n| Figure | Value |\n|---|---|")
    for name, value in overall.items():
        if not name.endswith(("_low", "_high")):
            cell = with_interval(overall, name) if f"{name}_low" in overall else round(value, 1)
            print(f"| `{name}` | {cell} |")


def main() -> None:
    given, theirs, ours, taught, overall = options(), [], [], [], {}
    for language in dict.fromkeys(given.languages):
        if "matcher" in given.parts:
            theirs += with_matcher(given, language)
        if {*given.parts} - {"matcher"}:
            untaught, lessons, before = with_habitd(given, language)
            ours, taught = ours + untaught, taught + lessons
            overall |= {name: max(value, overall.get(name, 0)) for name, value in before.items()}
    if given.verbose:
        print_failures(ours + taught, theirs)
    if ours or taught:
        overall |= figures.corrected(taught) | figures.claimed(ours + taught) | figures.times(ours)
    overall |= figures.times(theirs, "matcher_")
    groups = figures.by_group(ours, theirs)
    if given.json:
        print_json(groups, groups.pop("all", {}) | overall)
    else:
        print_tables(groups, overall)


if __name__ == "__main__":
    main()
