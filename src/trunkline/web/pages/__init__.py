"""One folder per subject. Every module here that has a `router` is served."""
