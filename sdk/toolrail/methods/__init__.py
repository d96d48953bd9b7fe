"""The methods of `AsyncClient`, by what they are for."""
