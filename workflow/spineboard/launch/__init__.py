"""The command line that puts a tool into its environment."""
