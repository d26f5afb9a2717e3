"""`env.library`: each adapter builds a library's task, and presents it as a Gymnasium vector env.

An adapter is imported only when it is used, and in the process that steps it.
"""
