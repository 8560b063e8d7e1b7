"""Stream every call, admin change, sign-in and approval to a log collector, at least once.

`records` reads the logs from a cursor, `streams` keeps the collectors and their cursors, and
`delivery` posts to them. Nothing here runs during a call: the logs are the queue.
"""
