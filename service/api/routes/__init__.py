"""HTTP routes. Each declares its OpenAPI description, and names an operation or reads a record."""
