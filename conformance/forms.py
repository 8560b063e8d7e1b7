"""The schemas that the suite expects to see unchanged on the far side of Trunkline."""


def form(**fields):
    return {"type": "object", "properties": fields}


def choices(prefix, count=3):
    return [{"const": f"{prefix}{n}", "title": f"Choice {n}"} for n in range(1, count + 1)]


STRING, BOOLEAN = {"type": "string"}, {"type": "boolean"}
OPTIONS = STRING | {"enum": ["option1", "option2", "option3"]}

ACCOUNT = form(username=STRING, email=STRING)
DEFAULTS = form(
    name=STRING | {"default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status=STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
    verified=BOOLEAN | {"default": True},
)
ENUMS = form(
    untitledSingle=OPTIONS,
    titledSingle=STRING | {"oneOf": choices("value")},
    legacyEnum=STRING | {"enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": choices("value")}},
)
IN_A_HEADER = form(region=STRING | {"x-mcp-header": "Region"})
EVERY_KEYWORD = form(
    name=STRING,
    address={"$ref": "#/$defs/address"},
    contactMethod=STRING | {"enum": ["phone", "email"]},
    phone=STRING,
    email=STRING,
) | {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"address": form(street=STRING, city=STRING) | {"$anchor": "addressDef"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
