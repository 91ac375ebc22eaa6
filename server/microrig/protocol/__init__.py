"""The Project API: JSON-RPC messages, options, the serve loop and the client."""
