"""Statistics and comparisons. Nothing here renders."""
