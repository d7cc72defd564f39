"""Holds outputs to JSON schemas: a grammar for what one can enforce, and a check of the finished output for the rest.

`simplify` reduces a schema to the keywords that `grammar` writes as rules, with the help of `strings` and `numbers`.
`check` judges an output. Users' patterns can take any time, so all of it runs in `process`.
"""
