"""What is stored about one file at one stage, and where the file stands because of it."""
