"""A trial runs the loop on results that are given, and stores nothing.

A `variation` says which agent is tried, and a `script` what it is given: a `recording` for a
what-if, which a `comparison` then judges, or one of the `cases`.
"""
