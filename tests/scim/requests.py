"""Request bodies in the shapes that Microsoft Entra and Okta document."""

USER = "urn:ietf:params:scim:schemas:core:2.0:User"
ENTERPRISE = "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User"


def entra_user(name):
    return {
        "schemas": [USER, ENTERPRISE],
        "externalId": f"object-{name}",
        "userName": f"{name}@tenant.example",
        "active": True,
        "emails": [{"primary": True, "type": "work", "value": f"{name.title()}@example.com"}],
        "meta": {"resourceType": "User"},
        "name": {"formatted": f"{name} Park", "familyName": "Park", "givenName": name.title()},
        "roles": [],
    }


def okta_user(name):
    return {
        "schemas": [USER],
        "userName": f"{name}@example.com",
        "name": {"givenName": name.title(), "familyName": "Okafor"},
        "emails": [{"primary": True, "value": f"{name}@example.com", "type": "work"}],
        "displayName": f"{name.title()} Okafor",
        "locale": "en-US",
        "externalId": f"00u{name}",
        "groups": [],
        "password": "1mz050nq",
        "active": True,
    }


def new_group(name, *member_ids):
    return {
        "schemas": [
            "urn:ietf:params:scim:schemas:core:2.0:Group",
            "http://schemas.microsoft.com/2006/11/ResourceManagement/ADSCIM/2.0/Group",
        ],
        "externalId": f"object-{name}",
        "displayName": name,
        "members": [{"value": member_id} for member_id in member_ids],
        "meta": {"resourceType": "Group"},
    }


def patch(*operations):
    schemas = ["urn:ietf:params:scim:api:messages:2.0:PatchOp"]
    return {"schemas": schemas, "Operations": list(operations)}
