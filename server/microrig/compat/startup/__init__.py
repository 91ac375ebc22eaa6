"""This folder goes on the PYTHONPATH of a server that was written for microTVM."""
