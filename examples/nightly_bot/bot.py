"""A nightly bot: it comments on open tickets under a rule, and asks its owner to do more."""

import sys

from trunkline.client import Answer, NeedsApproval, Outcome, PersonClient

REMINDER = "Reminder: this ticket is still open."
SUMMARY = "Nightly summary"


def run(trunkline: PersonClient) -> bool:
    """Do one night's work, and return whether nothing failed."""
    listed = trunkline.call("tickets__list_tickets")
    if not isinstance(listed, Answer) or listed.is_error:
        return report("Listing tickets", listed)
    tickets, went_well = listed.result["structuredContent"]["tickets"], []
    for ticket in tickets:
        if REMINDER not in ticket["comments"] and ticket["title"] != SUMMARY:
            done = trunkline.call("tickets__add_comment", {"id": ticket["id"], "text": REMINDER})
            went_well.append(report(f"Reminder on {ticket['id']}", done))
    if all(ticket["title"] != SUMMARY for ticket in tickets):
        # No rule allows this, so it waits. Once the owner approves, the same call goes through.
        ids = ", ".join(ticket["id"] for ticket in tickets)
        filed = trunkline.call("tickets__create_ticket", {"title": SUMMARY, "description": ids})
        went_well.append(report(SUMMARY, filed))
    return all(went_well)


def report(what: str, outcome: Outcome) -> bool:
    if isinstance(outcome, NeedsApproval):
        print(f"{what}: waits for the owner at {outcome.url}")
    elif isinstance(outcome, Answer) and not outcome.is_error:
        print(f"{what}: done")
    else:
        print(f"{what}: {outcome.text}", file=sys.stderr)
        return False
    return True


if __name__ == "__main__":
    with PersonClient() as client:  # reads TRUNKLINE_URL and TRUNKLINE_TOKEN
        sys.exit(0 if run(client) else 1)
