"""The symbolic interpreter: runs a frame's steps on values that stand for Python's.

It changes no real object and runs none of the user's code. Whatever it reads from outside the frame
goes through outside.py, which adds the guard; whatever it writes is kept in its own values, from
which rebuild.py makes the records that apply it. What it cannot follow raises Break.
"""
