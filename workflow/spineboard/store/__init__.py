"""What is kept on disk about a file: its journal, its summary and its lease."""
