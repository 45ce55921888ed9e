"""What runs on a host. It keeps to Python 3.9, and imports only the standard library and the protocol.

It is sent over the connection for each run. Some imports are inside functions so that an observation, which every
command waits for, loads no more than it needs.
"""
