"""The database of runs and findings, in SQLite or PostgreSQL.

Read it through `reader.read_store`, and write it through `write.writer.Writer`.
"""
