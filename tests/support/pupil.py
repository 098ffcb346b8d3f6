"""A scripted model that heeds advice, for the tests of knowledge."""

import re
from pathlib import Path

from tests.support.scripted import Bytes

PARCELS = {f"parcel {n}": f"depot {n}" for n in range(60)}


class Pupil:
    """Sends a parcel to the shed, unless it heeds a note in view or its adapter has "learnt"."""

    def __init__(self, models):
        self.heeds, self.misled_by, self.knows = ("write depot", "use depot"), (), set()
        self._policy = models.policy
        models.policy.script, models.teaches = self._answer, "learnt"
        models.policy.decides["write"] = lambda _: "parcel"

    def prompts(self):
        return [Bytes().decode(request.prompt) for request in self._policy.requests]

    def _answer(self, prompt):
        asked, adapter = prompt.rpartition("<s>user:")[2], self._policy.requests[-1].adapter
        number = int(re.search(r"\d+", asked)[0])
        learnt = adapter and Path(adapter).read_text() == "learnt"
        right = learnt or number in self.knows or any(note in asked for note in self.heeds)
        right = right and not (number in self.knows and any(n in asked for n in self.misled_by))
        return [f"{'depot' if right else 'shed'} {number}"]
