"""What deploying an app would change."""
