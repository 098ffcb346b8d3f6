import os
import subprocess
import sys

from mcp import Client, StdioServerParameters

from habitd.daemon.config.load import load
from habitd.daemon.server.app import Core
from habitd.daemon.server.serve import serving


async def test_an_editor_asks_corrects_remembers_and_recalls(habitd):
    arguments = ["-P", "-m", "habitd", "--config", os.environ["HABITD_CONFIG"], "mcp", "a"]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    async with Core.open(load()) as core, serving(core), Client(server) as editor:

        async def call(tool, **arguments):
            done = await editor.call_tool(tool, arguments)
            return done.content[0].text if done.is_error else done.structured_content

        await call("feedback", id=(await call("ask", input="which port"))["id"], expected="8080")
        assert (await call("ask", input="which port"))["output"] == "8080"
        taught = await call("ask", fields={"host": "a", "Port": 1})
        await call("feedback", id=taught["id"], expected="open")
        assert (await call("ask", fields={"port": "1", "host": "a"}))["output"] == "open"
        note = await call("remember", text="deploy on fridays")
        assert (await call("recall", query="deploy on mondays"))["memories"][0]["id"] == note["id"]
        assert "must be one of: a" in await call("ask", input="hello", agent="j")
        assert "from 0 to 1" in await call("feedback", id="1", reward=2)


def test_the_shell_completes_commands_and_agents(habitd):
    def completed(line):
        asked = {
            "_HABITD_COMPLETE": "complete_bash",
            "COMP_WORDS": line,
            "COMP_CWORD": str(line.count(" ")),
        }
        command = [sys.executable, "-P", "-m", "habitd"]
        return subprocess.check_output(command, env=os.environ | asked, text=True).split()

    assert completed("habitd forg") == ["forget"]
    assert completed("habitd ask ") == ["a", "j"]
