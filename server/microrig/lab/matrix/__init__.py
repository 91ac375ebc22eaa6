"""Every model on every board with every option, and the reports of that."""
