"""Owner injection."""
