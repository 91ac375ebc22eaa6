"""One thin module for each command. Each defines `command`."""
