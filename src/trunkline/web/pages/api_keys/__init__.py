"""Settings › API keys."""
