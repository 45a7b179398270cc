"""Operators whose dependents are owned, watched and cleaned up."""
