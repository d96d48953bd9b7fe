"""What in an app's tools would make a model choose or call them wrongly."""
