"""`toolrail call`: what one call is given, and running it in this process."""
