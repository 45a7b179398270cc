"""Which cluster and which server a request goes to."""
