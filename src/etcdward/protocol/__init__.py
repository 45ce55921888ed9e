"""What both the operator's machine and the hosts know: requests, replies, stored formats, paths and shared rules.

It runs on the hosts too, so it keeps to Python 3.9. Its annotations are read at run time, and so are never strings.
"""
