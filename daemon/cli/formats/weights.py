"""An adapter for use elsewhere: its PEFT folder, or merged into a GGUF for Ollama."""

import json
import shutil
from pathlib import Path

from habitd.daemon.models import download
from habitd.daemon.models.gguf.convert import convert
from habitd.daemon.models.gguf.lora import Lora
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.template import ChatTemplate
from habitd.store.adapters import SETTINGS, WEIGHTS


def write_peft(home: Path, target: Path, base: str) -> list[Path]:
    settings = json.loads((home / SETTINGS).read_text()) | {"base_model_name_or_path": base}
    (target / SETTINGS).write_text(json.dumps(settings, indent=2))
    return [target / SETTINGS, Path(shutil.copy(home / WEIGHTS, target))]


def write_merged(home: Path, target: Path, base: str, system: str) -> list[Path]:
    convert(
        download.weights(base), gguf := target / "model.gguf", updates=Lora.read(home).updates()
    )
    vocabulary = Vocabulary(gguf)
    try:
        modelfile = _modelfile(ChatTemplate(vocabulary), system)
    finally:
        vocabulary.close()
    (target / "Modelfile").write_text(modelfile, encoding="utf-8")
    return [gguf, target / "Modelfile"]


def _modelfile(chat: ChatTemplate, system: str) -> str:
    opening, after_system, after_user, after_answer, cue = chat.markup
    template = (
        opening + "{{ .System }}" + after_system + "{{ range $i, $m := .Messages }}"
        '{{ if eq .Role "user" }}{{ .Content }}'
        "{{ if eq (len (slice $.Messages $i)) 1 }}" + cue + "{{ else }}" + after_user + "{{ end }}"
        '{{ else if eq .Role "assistant" }}{{ .Content }}' + after_answer + "{{ end }}{{ end }}"
    )
    # A Modelfile has no escapes, so three quotes would end the text and start a command.
    system = system.replace('"""', "'''") + " " * system.endswith('"')
    return (
        f'FROM ./model.gguf\nTEMPLATE """{template}"""\nSYSTEM """{system}"""\n'
        "PARAMETER temperature 0\nPARAMETER repeat_penalty 1\n"
    )
