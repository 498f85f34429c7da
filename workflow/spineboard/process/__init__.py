"""Start a tool in its environment, follow it, and end it."""
