"""The console: pages rendered here, and a little JavaScript that keeps them fresh."""
