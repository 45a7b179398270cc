"""Stands in for kcp's front proxy: path mappings, the workspace index and workspace logins."""

from kubefront.workspaces.proxy import Kcp

__all__ = ["Kcp"]
