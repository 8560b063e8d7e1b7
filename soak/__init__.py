"""Several nodes under load and under faults, judged by the records of the server behind them."""
