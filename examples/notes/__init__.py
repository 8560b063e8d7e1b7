"""A notes app with its own users and assistant, which gets its connectors from Trunkline."""
