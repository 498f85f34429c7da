"""What physics needs with the outputs: their catalogue metadata."""
