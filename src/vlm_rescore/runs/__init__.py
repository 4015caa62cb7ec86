"""A run's settings: its configs, transform files and pins, and the frame that follows from them."""
