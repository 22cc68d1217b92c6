"""Where things are kept, and how they are written without holding up the event loop."""
