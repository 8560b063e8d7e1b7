"""Warnings about a public_url that a provider would refuse. No address here is contacted."""

import pytest

from trunkline.connectors.catalog import find, redirect_warning


@pytest.mark.parametrize(
    ("id", "public_url"),
    [
        ("gmail", "https://trunkline.example.com"),
        ("gmail", "HTTPS://Trunkline.Example.com:8443/"),
        ("gmail", "http://localhost:8000"),
        ("gmail", "http://127.0.0.1:8000"),
        ("gmail", "http://[::1]:8000"),
        ("slack", "https://localhost:8000"),
        ("notion", "https://trunkline.internal"),
        ("atlassian", "http://localhost:8000"),
        ("vercel", "http://localhost:8000"),
        ("exa", "http://trunkline.example.com"),
    ],
)
def test_an_acceptable_address_gets_no_warning(id, public_url):
    assert redirect_warning(find(id), public_url) is None


@pytest.mark.parametrize(
    ("id", "public_url", "cause"),
    [
        ("slack", "http://localhost:8000", "even on localhost"),
        ("notion", "http://trunkline.example.com", "needs an https"),
        ("gmail", "http://localhost.example.com", "needs an https"),
        ("gmail", "https://192.0.2.7", "not a public domain"),
        ("gmail", "https://[2001:db8::1]", "not a public domain"),
        ("gmail", "https://trunkline", "not a public domain"),
        ("gmail", "https://Trunkline.LOCAL.", "not a public domain"),
        ("atlassian", "https://trunkline.example.com", "organization admin"),
        ("vercel", "https://trunkline.example.com", "Ask Vercel"),
        ("figma", "http://localhost:8000", "Ask Figma"),
    ],
)
def test_an_address_that_the_provider_refuses_is_explained(id, public_url, cause):
    assert cause in redirect_warning(find(id), public_url)
