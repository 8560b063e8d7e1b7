"""Style sheets, scripts and images."""
