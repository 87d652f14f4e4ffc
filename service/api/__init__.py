"""HTTP: the app, its routes and its OpenAPI document."""
