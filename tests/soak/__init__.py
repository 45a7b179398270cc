"""Clients work through gateways while things break, and a checker compares what they saw with the truth."""
