"""One module for each topic. Every router in them is served."""
