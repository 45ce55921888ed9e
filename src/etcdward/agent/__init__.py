"""What runs on a host. Standard library only, Python 3.9 or later, and no imports from the rest of etcdward.

It is sent over the connection for each run, and its modules are compiled only when first imported.
"""
