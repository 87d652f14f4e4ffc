"""Request and response schemas, limits and errors. Independent of HTTP."""
