"""What physics needs with the outputs: catalogue metadata, and the list of lost triggers."""
