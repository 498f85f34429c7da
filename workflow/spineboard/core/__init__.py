"""What every layer shares: errors that carry their blame, records and vocabulary."""
