"""Keeping a cluster that a restore or recovery replaced from serving beside the new one."""
