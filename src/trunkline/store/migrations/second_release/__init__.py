"""The parts of migration 0002, one module for each subject."""
