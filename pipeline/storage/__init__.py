"""Local persistence for components: the state folder, LMDB files, checksums, and writes off the event loop."""
