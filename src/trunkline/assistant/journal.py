"""Where the loop writes what happens."""

from trunkline.assistant.events import Event


class Journal:
    """This one keeps events in memory, with nobody there to answer a card."""

    attended = False

    def __init__(self, events: list[Event]) -> None:
        self.events = events

    async def add(self, *events: Event) -> None:
        self.events += events

    def write(self, text: str) -> None:
        """Takes the next piece of the answer that the model is writing."""
