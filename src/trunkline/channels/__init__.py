"""The assistant in chat apps. Each app has a folder, and what they share is written here once."""
