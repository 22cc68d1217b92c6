"""The queries behind `store.reader`, one module for each subject."""
