"""Reads and watches from memory."""
