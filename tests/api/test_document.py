"""What a generator needs of the OpenAPI document, beyond its being valid."""

import json
import re

from trunkline.api import openapi, routes


def test_no_two_routes_share_an_operation_id_or_differ_only_in_parameter_names():
    paths = openapi.document()["paths"]
    ids = {operation["operationId"] for each in paths.values() for operation in each.values()}
    assert len(ids) == len(routes.all_routes())
    assert len({re.sub(r"{\w+}", "{}", path) for path in paths}) == len(paths)


def test_every_type_has_a_plain_name_of_its_own():
    names = openapi.document()["components"]["schemas"]
    assert [name for name in names if not name.isidentifier()] == []
    assert len({schema["title"] for schema in names.values()}) == len(names)


def references(part):
    return set(re.findall(r'"\$ref": "(.*?)"', json.dumps(part)))


def test_every_reference_leads_to_a_type():
    document = openapi.document()
    names = document["components"]["schemas"]
    assert references(document) == {f"#/components/schemas/{name}" for name in names}


def test_no_body_ignores_a_misspelt_field():
    document = openapi.document()
    schemas = {f"#/components/schemas/{k}": v for k, v in document["components"]["schemas"].items()}
    operations = [operation for each in document["paths"].values() for operation in each.values()]
    sent = references([operation.get("requestBody") for operation in operations])
    while nested := references([schemas[name] for name in sent]) - sent:
        sent |= nested
    objects = [schemas[name] for name in sent if "properties" in schemas[name]]
    assert objects
    assert [each["title"] for each in objects if each.get("additionalProperties", True)] == []
