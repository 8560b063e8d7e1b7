apiVersion: v2
name: trunkline
description: A self-hosted connector layer for AI assistants
type: application
version: 0.2.0
appVersion: 0.2.0
