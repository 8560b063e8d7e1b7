"""The only code that imports pydantic-ai, and so is itself imported on first use."""

import os

os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
