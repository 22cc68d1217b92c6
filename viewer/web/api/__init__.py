"""The answers of the web page's JSON API, a module for each page. They block, so call them off the event loop."""
