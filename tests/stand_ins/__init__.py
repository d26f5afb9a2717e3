"""Stand-ins for the simulator libraries, as awkward as the real ones.

`site/` has one under each library's own name, for `sys.path`. All count as `counting.py` says.
"""
