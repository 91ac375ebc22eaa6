"""Moving bytes: deadlines, pipes, serial links and supervised child processes."""
