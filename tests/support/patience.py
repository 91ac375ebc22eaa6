"""Short limits for a device that is meant to miss them."""


def impatient(device, **limits):
    """The session starts with generous limits, so that a loaded machine cannot fail the test."""
    channel = device._remote.channel
    channel._patience = channel._patience._replace(**limits)
    return device
