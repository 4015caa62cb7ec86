"""The warnings, by subject. Each is one class; `base.py` says what the class must hold."""
