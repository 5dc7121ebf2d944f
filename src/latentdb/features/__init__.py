"""What can be counted about a cell or a row."""
