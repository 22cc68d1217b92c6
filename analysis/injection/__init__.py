"""Finds prompt injections in text that should only be data, and what they ask for.

`passages.injections` is the entry point. It deobfuscates the text, tags its words from the `lexicon`, matches the
patterns in `signs` against the tags, and scores the matches that lie close together.
"""
