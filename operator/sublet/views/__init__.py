"""What the commands and the dashboard show about a cluster. Only `fetch` does I/O."""
