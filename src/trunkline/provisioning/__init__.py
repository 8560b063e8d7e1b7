"""Apply and export setup files, import other products' servers, and diagnose a connector."""
