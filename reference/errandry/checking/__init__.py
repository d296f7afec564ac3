"""Checking the engine against its eight promises.

`promises` judges what a `witness` sees from outside. `explorer` shows that witness every interleaving of the
real core within the bounds of `worlds`; the tests also show it random runs of the whole engine.
"""
