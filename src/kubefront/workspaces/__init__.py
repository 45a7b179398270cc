"""kcp workspaces and shards."""
