"""Knowledge files, and what is said of a knowledge run."""

import json
from pathlib import Path
from typing import Any

from habitd.daemon.cli.batches import CHUNK
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.formats import skills
from habitd.daemon.cli.jobs import MENTOR_FAILED
from habitd.daemon.text import read_json
from habitd.store.errors import HabitError, TooLarge

FORMAT, VERSION = "habitd-knowledge", 1
MOST_BYTES = 32_000_000


def write(path: Path, notes: list[dict[str, Any]]) -> int:
    document = {"format": FORMAT, "version": VERSION, "notes": notes}
    path.write_text(json.dumps(document, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
    return len(notes)


def read(path: Path) -> list[Any]:
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise TooLarge(f"{path} is larger than the limit of {MOST_BYTES} bytes")
    match read_json(path):
        case {"format": str(format), "version": int(version), "notes": [*notes]} if (
            format == FORMAT
        ):
            if version > VERSION:
                raise HabitError(f"{path} has version {version}, newer than {VERSION}: upgrade")
            return notes
        case _:
            raise HabitError(f"{path} is no knowledge file: `habitd knowledge export` writes them")


async def import_notes(client: DaemonClient, agent: str, notes: list[Any]) -> dict[str, Any]:
    imported, duplicates, errors = 0, 0, []
    for start in range(0, max(len(notes), 1), CHUNK):
        tally = await client.control("take_in", agent=agent, notes=notes[start : start + CHUNK])
        imported += tally["imported"]
        duplicates += tally["duplicates"]
        errors += [{"note": start + int(n) + 1, "error": e} for n, e in tally["errors"].items()]
    if notes and len(errors) == len(notes):
        raise HabitError("no note is usable; note {note}: {error}".format(**errors[0]))
    return {
        "imported": imported,
        "duplicates": duplicates,
        "rejected": len(errors),
        "errors": errors,
    }


async def import_skills(
    client: DaemonClient, agent: str, path: Path, *, dry_run: bool
) -> dict[str, Any]:
    notes, errors = dict[Path, Any](), dict[Path, str]()
    for file in skills.find(path):
        try:
            notes[file] = skills.read(file)
        except HabitError as error:
            errors[file] = str(error)
    tally = await client.control("take_in", agent=agent, notes=[*notes.values()], dry_run=dry_run)
    errors |= {[*notes][int(place)]: error for place, error in tally["errors"].items()}
    listed = [{"file": str(file), "error": error} for file, error in sorted(errors.items())]
    return dict(tally) | {"rejected": len(listed), "errors": listed}


def describe_rounds(report: dict[str, Any]) -> str:
    counts = f"{report['rounds']} rounds tried {report['candidates']} notes"
    lines = [f"{counts}, and adopted {len(report['adopted'])}. It ended as {report['reason']}."]
    lines += [
        "  An update corrected {corrected} of {errors} held-out errors, and preserved {preserved} "
        "of {successes} successes.".format(**update)
        for update in report["updates"]
        if update["adopted"]
    ]
    if report["waiting"]:
        lines.append(
            f"  {len(report['waiting'])} more wait for a held-out task to show their gain."
        )
    if (mentor := report.get("mentor")) and mentor["failed"]:
        lines.append(MENTOR_FAILED.format(**mentor))
    return "\n".join(lines)
