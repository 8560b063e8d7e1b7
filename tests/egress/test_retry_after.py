import pytest

from trunkline.egress import retry_after

NOON = "Sat, 02 Jan 2027 12:00:00 GMT"


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [
        ("120", 120),
        ("99999999999", 86_400),
        ("Sat, 02 Jan 2027 12:05:00 GMT", 300),
        ("Sat, 02 Jan 2027 11:00:00 GMT", 0),
        ("Sat, 99 Jan 2027 12:05:00 GMT", None),
        ("-1", None),
        ("²", None),
        ("", None),
    ],
)
def test_a_wait_is_given_in_seconds_or_as_a_date(asked, seconds):
    assert retry_after({"Retry-After": asked, "Date": NOON}) == seconds
