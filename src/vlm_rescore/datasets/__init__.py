"""Ground truth: targets, image sizes and labels, from the standard sets or a user's files. No answers are here."""
