"""A collector and debugger for AI-agent traces.

In a checkout, this folder links to the top-level packages, so that editors and type checkers find them.
"""
