"""Hardware-in-the-loop testing: the board pool, matrix runs and the pytest plugin."""
