import pytest

from conformance.suite import judge

WHOLE, ONE_CHECK = {"reason": "Removed"}, {"reason": "Removed", "checks": ["a"]}


@pytest.mark.parametrize(
    ("statuses", "exit_status", "excuse", "verdict"),
    [
        ({"a": "SUCCESS", "b": "SKIPPED"}, 0, None, "passed"),
        ({"a": "SUCCESS", "b": "WARNING"}, 0, None, "failed"),
        ({"a": "SUCCESS"}, 1, None, "failed"),
        ({"a": "INFO"}, 0, None, "failed"),
        ({}, 0, None, "failed"),
        ({}, 1, WHOLE, "failed"),
        ({"a": "FAILURE"}, 1, WHOLE, "expected"),
        ({"a": "SUCCESS"}, 0, WHOLE, "failed"),
        ({"a": "FAILURE", "b": "SUCCESS"}, 1, ONE_CHECK, "expected"),
        ({"a": "FAILURE", "b": "FAILURE"}, 1, ONE_CHECK, "failed"),
    ],
)
def test_only_clean_checks_pass_and_an_excuse_must_fit(statuses, exit_status, excuse, verdict):
    checks = [{"id": check_id, "status": status} for check_id, status in statuses.items()]
    assert judge(checks, exit_status, excuse)[0] == verdict
