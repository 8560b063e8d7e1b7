"""What a test may need beyond Python: a browser, Node, PostgreSQL or another program.

A test declares a need by using the fixture of that name, directly or through another fixture.
It then gets the marker of that name, and the marker `external`, which `make check` leaves out.
"""

NEEDS = ("browser", "lemonldap", "gitea", "helm", "nodejs", "postgres")

running = []  # the test in progress; empty when the soak or the conformance run uses a helper


def require(need):
    """Fail a test that starts a program without having declared it."""
    for test in running:
        assert test.get_closest_marker(need), f"This test must use the `{need}` fixture"
