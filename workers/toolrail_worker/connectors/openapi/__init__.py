"""The operations of an OpenAPI file, as tools."""
