"""Launch, watch and end the attempts on a file, and publish the result."""
