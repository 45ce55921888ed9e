from __future__ import annotations

IS_INIT = False
PROGRAMS = ()


def available(site):
    return False


def holds(site, process):
    return None


def enabled(site):
    return False


def obstacles(site):
    return []
