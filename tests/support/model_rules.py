"""What each model API is reported to refuse in a request's tools. None was tried live."""

import re

import jsonschema_rs

MOST_TOOLS = {"openai": 128, "compatible": 128, "gemini": 512}
TOOL_NAME = {
    "openai": r"[a-zA-Z0-9_-]{1,64}",
    "compatible": r"[a-zA-Z0-9_-]{1,64}",
    "anthropic": r"[a-zA-Z0-9_-]{1,128}",
    "gemini": r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}",
}
PROPERTY_NAME = {
    "anthropic": r"[a-zA-Z0-9_.-]{1,64}",
    "gemini": r"[a-zA-Z_][a-zA-Z0-9_]{0,63}",
    "compatible": r"[a-zA-Z_][a-zA-Z0-9_]{0,63}",
}
CHOICES = ("oneOf", "anyOf", "allOf")
NOT_AT_ROOT = {"anthropic": CHOICES, "gemini": CHOICES}
SCHEMA_FIELDS = ("parameters", "input_schema", "parameters_json_schema", "parametersJsonSchema")
META_SCHEMA = "https://json-schema.org/draft/2020-12/schema"


def violations(api, tools):
    """Why `api` would answer 400, given the `tools` of a request body or bare declarations."""
    declared = [declaration for tool in tools for declaration in declarations(tool)]
    names = [declaration.get("name", "") for declaration in declared]
    found = []
    if len(declared) > MOST_TOOLS.get(api, len(declared)):
        found.append(f"more than {MOST_TOOLS[api]} tools")
    if len(set(names)) < len(names):
        found.append("two tools share a name")
    for name, declaration in zip(names, declared, strict=True):
        found += [f"{name}: {fault}" for fault in tool_faults(api, name, declaration)]
    return found


def declarations(tool):
    grouped = tool.get("functionDeclarations") or tool.get("function_declarations")
    return grouped or [tool.get("function", tool)]


def tool_faults(api, name, declaration):
    if not re.fullmatch(TOOL_NAME[api], name):
        yield "the name is not allowed"
    schemas = [declaration[field] for field in SCHEMA_FIELDS if field in declaration]
    if len(schemas) != 1 or not isinstance(schemas[0], dict):
        yield "there must be one schema"
        return
    schema = schemas[0]
    if not jsonschema_rs.meta.is_valid(schema | {"$schema": META_SCHEMA}):
        yield "not valid JSON Schema 2020-12"
        return
    if schema.get("type") != "object":
        yield "the root is not an object"
    for keyword in NOT_AT_ROOT.get(api, (*CHOICES, "enum", "const", "not")):
        if keyword in schema:
            yield f"{keyword} at the root"
    for node in nodes(schema):
        yield from node_faults(api, node)


def node_faults(api, node):
    is_narrow = api in ("gemini", "compatible")
    if isinstance(node, bool):
        yield from ["a boolean schema"] if is_narrow else []
        return
    properties = node.get("properties", {})
    for name in properties:
        if not re.fullmatch(PROPERTY_NAME.get(api, "(?s).*"), name):
            yield f"the property name {name!r} is not allowed"
    if api != "anthropic" and node.get("type") == "array" and "items" not in node:
        yield "an array without items"
    if is_narrow:
        if isinstance(node.get("type"), list):
            yield "a union type"
        if set(node.get("required", ())) - set(properties):
            yield "a required name that is not a property"
        yield from (f"{key} is not supported" for key in ("$ref", "$defs") if key in node)


def nodes(schema):
    yield schema
    if isinstance(schema, dict):
        parts = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        parts += [part for key in (*CHOICES, "prefixItems") for part in schema.get(key, ())]
        parts += [schema["items"]] if "items" in schema else []
        if isinstance(schema.get("additionalProperties"), dict):
            parts.append(schema["additionalProperties"])
        for part in parts:
            yield from nodes(part)
