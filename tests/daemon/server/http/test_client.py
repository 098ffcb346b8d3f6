import asyncio

import pytest

from habitd import Client, Refusal
from habitd.daemon.cli.demo.story import free_port


async def test_ask_correct_and_be_refused(daemon):
    def use(url):
        with Client(url) as client:
            first = client.ask("a", "hello", subject="me")
            client.feedback("a", first.id, expected="hi")
            again = client.ask("a", "hello")
            assert (first.output, again.output, again.confidence, again.error) == (
                "no idea",
                "hi",
                1,
                None,
            )
            with pytest.raises(Refusal, match="unknown agent") as raised:
                client.ask("b", "hello")
            assert raised.value.status == 404
        with (
            Client(f"http://127.0.0.1:{free_port()}") as client,
            pytest.raises(Refusal, match="no answer"),
        ):
            client.ask("a", "hello")

    async with daemon() as (_, http):
        await asyncio.to_thread(use, str(http.base_url))
