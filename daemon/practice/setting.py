"""Which environment an agent practises in, and what that is told."""

from pydantic import JsonValue

from habitd.daemon.agent.forms.tool_call import ToolCallForm
from habitd.daemon.agent.practice.environment import Setting
from habitd.daemon.agent.spec import TO_PRACTISE
from habitd.daemon.config import Config
from habitd.daemon.roster import Agent
from habitd.store.errors import HabitError


def setting_for(agent: Agent, config: Config) -> Setting:
    spec, practice = agent.prompter.spec, agent.prompter.spec.practising
    if not spec.can_practise:
        raise HabitError(f"{agent.name} cannot practise: {TO_PRACTISE}")
    boxes = (entry.partition(".")[0] for entry in spec.toolboxes)
    servers: dict[str, JsonValue] = {
        name: box.model_dump(mode="json", exclude_unset=True)
        | ({"folder": str(box.folder)} if box.command else {})
        for name in boxes
        if (box := config.toolboxes.get(name)) and box.safe and not box.topics
    }
    answers_with = agent.form.tools if isinstance(agent.form, ToolCallForm) else []
    usual = "dry-run" if answers_with else "sqlite" if spec.database else servers and "mcp"
    if not (environment := practice.environment or usual):
        raise HabitError(
            f"{agent.name} has nowhere to practise: give it a `database`, declare an MCP toolbox "
            "`safe`, or set `practice.environment`"
        )
    if environment == "mcp" and practice.options:
        raise HabitError("the environment mcp has no options: it takes the agent's toolboxes")
    return Setting(
        environment=str(environment),
        options=servers if environment == "mcp" else practice.options,
        folder=practice.folder,
        database=spec.database,
        tools=tuple(answers_with or agent.kit.tools),
    )
