"""What a run says of itself: its configs, transforms and pins, and the frame that follows from them."""
