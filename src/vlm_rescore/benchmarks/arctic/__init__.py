"""ARCTIC: hand and object reconstruction."""
