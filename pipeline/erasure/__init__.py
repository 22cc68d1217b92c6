"""Takes runs that were deleted from a store out of everything else that a pipeline keeps."""
