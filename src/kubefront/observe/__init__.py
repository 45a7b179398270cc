"""Logs, metrics, audit and the status page."""
