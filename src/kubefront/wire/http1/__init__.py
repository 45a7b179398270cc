"""HTTP/1.1 in both directions. llhttp does the parsing."""
