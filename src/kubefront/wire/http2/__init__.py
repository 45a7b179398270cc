"""HTTP/2 in both directions (RFC 9113).

jh2 does the header compression. Framing and flow control are ours: jh2's connection builds
several objects per frame, which costs more than all the rest of a request.
"""
