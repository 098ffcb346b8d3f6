"""The form that the page makes from a schema, in a real Chromium."""

import json

UNTOUCHED = """async ([schema, value]) => {
  const [{ field }, { parsed }] = [await import("/page/fields.js"), await import("/page/words.js")];
  const made = field(parsed(schema), parsed(value), { required: true });
  const form = document.createElement("form");
  form.append(made.node);
  return form.checkValidity() ? JSON.stringify(made.read()) : "the browser refuses it";
}"""
TEXT, NULL = {"type": "string"}, {"type": "null"}
POINT = {"type": "object", "properties": {"x": {"type": "number"}}}
SHAPES = [{"properties": {"kind": {"const": kind}, kind: TEXT}} for kind in ("cat", "dog")]
PARTS = [
    (TEXT, ["", "two\nlines ", "<b>"]),
    ({"type": "integer", "minimum": -(2**63), "maximum": 2**63}, [0, -(2**63)]),
    ({"type": "number"}, [0.1, 1e-9, 1e300]),
    ({"type": ["string", "integer", "null"]}, ["1", 1, None]),
    ({"type": ["boolean", "null"]}, [False, None]),
    ({"enum": [1, "1", None, [1]]}, [1, "1", None, [1]]),
    ({"anyOf": [POINT, NULL]}, [{}, {"x": 1, "more": [True]}, None]),
    ({"anyOf": [{"type": "object"}, NULL]}, [{"a": 1}, None]),
    ({"oneOf": SHAPES}, [{"kind": "dog", "dog": "rex"}]),
    ({"allOf": [POINT, {"required": ["y"]}]}, [{"x": 1, "y": "z"}]),
    ({"type": "array", "items": {"type": ["string", "null"]}}, [[], ["a", None, ""]]),
    ({"type": ["array", "null"], "prefixItems": [TEXT]}, [["a", 2], None]),
    ({"type": ["array", "null"], "items": TEXT}, [[], None]),
    ({"type": "object", "additionalProperties": TEXT}, [{"__proto__": "a", "constructor": "b"}]),
    ({"anyOf": [{"$ref": "#"}, NULL]}, [{"it": {"it": None}}]),
    ({"$ref": "https://example.invalid/other"}, [{"a": 1}]),
    (True, [None, "text", [1]]),
]


async def test_an_untouched_form_gives_back_its_value(daemon, opened):
    cases = [
        ({"type": "object", "properties": {"it": part}, "required": required}, value)
        for part, values in PARTS
        for required, absent in [(["it"], []), ([], [{}])]
        for value in [{"it": one} for one in values] + absent
    ]
    cases += [(TEXT, "a"), ({"type": "array"}, [1]), ({}, {"a": 1}), ({"type": "object"}, {"a": 1})]
    async with daemon() as (core, _), opened(core) as page:
        pairs = [[json.dumps(schema), json.dumps(value)] for schema, value in cases]
        read = await page.evaluate(f"(pairs) => Promise.all(pairs.map({UNTOUCHED}))", pairs)
    changed = [
        (schema, value, got)
        for (schema, value), got in zip(cases, read, strict=True)
        if got.startswith("the") or json.loads(got) != value
    ]
    assert changed == []
