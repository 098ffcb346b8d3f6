"""A tokenizer for a model whose own is out of reach. Its prompts can be read back as messages."""

import re
from collections.abc import Sequence

from habitd.daemon.agent.policy import Tokens

_MARKERS = ("</>", "<system>", "<user>", "<assistant>")  # their places are their tokens
_PIECE = re.compile(r" ?[A-Za-z]{1,6}| ?[0-9]{1,2}|\s{1,8}|.", re.DOTALL)
# The server would take these for control tokens, even inside a message.
_CONTROL = re.compile(
    r"<(?=[|\uff5c]|/?s>|(start|end)_of_turn>|(bos|eos)>)|\[(?=/?(INST|SYSTEM_PROMPT)\])"
)


class Pieces:
    """A token is a short piece of text, spelt as a number. There are about as many as real ones."""

    template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</>{% endfor %}<assistant>"
    bos, eos = "", _MARKERS[0]

    def markup(self, text: str) -> Tokens:
        return tuple(map(_MARKERS.index, re.findall("<.*?>", text)))

    def text(self, text: str) -> Tokens:
        return tuple(int.from_bytes(b"\1" + piece.encode()) for piece in _PIECE.findall(text))

    def decode(self, tokens: Sequence[int]) -> str:
        spelt = (token.to_bytes(token.bit_length() // 8 + 1)[1:] for token in tokens)
        return b"".join(spelt).decode()

    def ends_turn(self, token: int) -> bool:
        return token == 0

    def messages(self, prompt: Tokens) -> list[dict[str, str]]:
        marks = [place for place, token in enumerate(prompt) if token < len(_MARKERS)]
        return [
            {
                "role": _MARKERS[prompt[start]].strip("<>"),
                "content": _CONTROL.sub("\\g<0>\u200b", self.decode(prompt[start:end])),
            }
            for start, end in zip(marks[::2], marks[1::2], strict=False)
        ]
