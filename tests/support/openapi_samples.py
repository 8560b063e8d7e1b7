"""Other people's OpenAPI documents, which `make test` installs with the Node peers."""

from tests.support.node import NODE_MODULES

EXAMPLES = NODE_MODULES / "@readme/oas-examples"
GITHUB = NODE_MODULES / "@octokit/openapi/generated/api.github.com.json"


def examples(form="json"):
    """The documents of @readme/oas-examples, without its workshop's exercises."""
    return sorted(EXAMPLES.glob(f"[23].[01]/{form}/*.{form}"))
