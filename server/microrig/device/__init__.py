"""The host's side of the device protocol: session, calls and tensors."""
