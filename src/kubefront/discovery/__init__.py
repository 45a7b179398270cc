"""One set of discovery documents for many servers."""
