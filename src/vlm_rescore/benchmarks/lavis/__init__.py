"""The five kinds of result that LAVIS jobs save."""
