"""Each feature's parts, routes and background work, added to a node."""
