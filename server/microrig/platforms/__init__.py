"""One Project API handler for each platform, and the boards that each offers."""
