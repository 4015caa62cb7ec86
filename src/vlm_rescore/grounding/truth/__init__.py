"""Where an example's image size and exact box come from."""
