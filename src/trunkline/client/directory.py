"""How an app keeps its people, groups, workspaces and grants in step, by its own ids."""

from collections.abc import Collection, Mapping

from trunkline.client.operations import operation
from trunkline.client.records import Access, Connector, Person, Seat, Team
from trunkline.client.requests import Steps, delete, every, segment, send


def person_path(person: str) -> str:
    return f"/app/people/{segment(person)}"


class DirectoryOperations:
    """In each `put`, what is left out is kept, and a collection is replaced whole."""

    @operation
    def put_person(
        self,
        person: str,
        *,
        name: str | None = None,
        active: bool | None = None,
        groups: Collection[str] | None = None,
        workspaces: Mapping[str, Seat] | None = None,
        time_zone: str | None = None,
    ) -> Steps[Person]:
        """Adds a person or brings them up to date. `active=False` stops their tokens at once."""
        body = {"name": name, "active": active, "groups": groups, "workspaces": workspaces}
        return send(Person, "PUT", person_path(person), body | {"time_zone": time_zone})

    @operation
    def people(self) -> Steps[list[Person]]:
        return every(Person, "/app/people")

    @operation
    def delete_person(self, person: str) -> Steps[None]:
        """Ends their connections and erases their data."""
        return delete(person_path(person))

    @operation
    def put_group(
        self, group: str, *, name: str | None = None, members: Collection[str] | None = None
    ) -> Steps[Team]:
        body = {"name": name, "members": members}
        return send(Team, "PUT", f"/app/groups/{segment(group)}", body)

    @operation
    def groups(self) -> Steps[list[Team]]:
        return every(Team, "/app/groups")

    @operation
    def delete_group(self, group: str) -> Steps[None]:
        return delete(f"/app/groups/{segment(group)}")

    @operation
    def put_workspace(
        self, workspace: str, *, name: str | None = None, members: Mapping[str, Seat] | None = None
    ) -> Steps[Team]:
        body = {"name": name, "members": members}
        return send(Team, "PUT", f"/app/workspaces/{segment(workspace)}", body)

    @operation
    def workspaces(self) -> Steps[list[Team]]:
        return every(Team, "/app/workspaces")

    @operation
    def delete_workspace(self, workspace: str) -> Steps[None]:
        return delete(f"/app/workspaces/{segment(workspace)}")

    @operation
    def connectors(self) -> Steps[list[Connector]]:
        """Those that an admin lets this app grant."""
        return every(Connector, "/app/connectors")

    @operation
    def access(self, connector: str) -> Steps[Access]:
        return send(Access, "GET", f"/app/connectors/{segment(connector)}/access")

    @operation
    def set_access(
        self,
        connector: str,
        *,
        everyone: bool = False,
        people: Collection[str] = (),
        groups: Collection[str] = (),
        workspaces: Collection[str] = (),
    ) -> Steps[Access]:
        """Grants a connector to exactly these, of this app's own people."""
        body = {"everyone": everyone, "people": people, "groups": groups, "workspaces": workspaces}
        return send(Access, "PUT", f"/app/connectors/{segment(connector)}/access", body)
