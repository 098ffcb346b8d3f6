"""BFCL's simulated APIs, and its checks of a turn.

The package's own executor passes each call to `eval`. Here a call is a method's name and JSON
values, so nothing that a model writes is ever run as code.
"""

import copy
import decimal
import json
from collections.abc import Mapping, Sequence, Set

from habitd.daemon.environments.bfcl.tasks import Task, api_class, constants, module
from habitd.daemon.tools.environment import Observation
from habitd.store.records import Call

DIGITS = ("exponent", "precision", "decimal_places")  # arguments that set the size of a result
MOST_DIGITS = 100


class Backend:
    """One task's APIs, and the results of the calls that were made to them."""

    def __init__(self, task: Task, owners: Mapping[str, str], made: Sequence[Call] = ()) -> None:
        """`owners` gives the API of each tool that may be called. The calls `made` come first."""
        self.apis = {api: api_class(api)() for api in task.states if api in owners.values()}
        for api, instance in self.apis.items():
            if api not in constants().STATELESS_CLASSES:
                instance._load_scenario(copy.deepcopy(task.states[api]))
        self._owners, self._excluded = owners, task.excluded
        self.results, self._found = list[str](), set[str]()
        for call in made:
            self.call(call)

    def call(self, call: Call) -> Observation:
        seen = self._run(call)
        self.results.append(seen.text)
        self._found |= set() if seen.failed else {f"a call gave {seen.text}"}
        return seen

    def facts(self) -> Set[str]:
        """The public attributes, which BFCL compares, and the result of each call that worked."""
        state = {
            f"{api}.{name} is {value!r}"
            for api, instance in self.apis.items()
            for name, value in vars(instance).items()
            if not name.startswith("_")
        }
        return state | self._found

    def passes(self, reference: "Backend", calls: int) -> bool:
        """Whether the state is the reference's, and its last so many results were seen here."""
        checker = module("bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker")
        wanted = reference.results[len(reference.results) - calls :]
        same = checker.state_checker(self.apis, reference.apis)["valid"]
        return bool(same and checker.response_checker(self.results, wanted, 0)["valid"])

    def _run(self, call: Call) -> Observation:
        api = self.apis.get(self._owners.get(call.tool, ""))
        if api is None or call.tool in self._excluded:
            return Observation(text=f"{call.tool} does not work here", failed=True)
        for name in DIGITS:
            if isinstance(size := call.arguments.get(name), int) and abs(size) > MOST_DIGITS:
                return Observation(text=f"{name} may be {MOST_DIGITS} at most", failed=True)
        try:
            with decimal.localcontext():  # MathAPI sets the precision
                result = getattr(api, call.tool)(**copy.deepcopy(call.arguments))
            text = result if isinstance(result, str) else json.dumps(result, default=str)
        except Exception as error:
            return Observation(text=f"{type(error).__name__}: {error}", failed=True)
        first = result[0] if isinstance(result, list) and result else result
        return Observation(text=text, failed=isinstance(first, dict) and "error" in first)
