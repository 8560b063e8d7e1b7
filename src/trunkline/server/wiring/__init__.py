"""Each feature's doors and background work, added to a node."""
