"""Removes runs that were deleted from a store from everything else that a pipeline keeps on disk.

A run is *erased* on request (`prune --user`), and may never be stored again; or *pruned* by age or size. The store logs
both (`ErasureLog`). A running pipeline's `Eraser` polls that log, and `FolderEraser` has each component remove the runs
from its files (`KeptRuns`). With no pipeline running, `prune` uses `FolderEraser` itself.
"""
