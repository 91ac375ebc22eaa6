"""Compiles a StableHLO model for a TPU, and serves it over the device protocol.

It runs without microrig, on the standard library, numpy and JAX. Nothing imports JAX until
`startup` has set the environment.
"""


class WorkerError(Exception):
    """An expected failure. Its text names the cause and the next step."""
