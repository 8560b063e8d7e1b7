"""Run Trunkline in production: nodes, backups, key rotation, logs, metrics and traces."""
