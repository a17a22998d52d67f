"""A job of several ranks. Only here are their clocks aligned and their steps matched.

`summary` reduces a rank to a few arrays, `collectives` matches those of all ranks, `ops` takes the
mean of their ops, and `graphs` joins some ranks' tasks for one replay.
"""
