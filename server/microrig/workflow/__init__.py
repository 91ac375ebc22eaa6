"""Compile, create, build, flash and run as one piece, always through a Project API server."""
