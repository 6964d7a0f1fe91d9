"""The trainable networks. Each is built from plain keyword arguments, stored with its weights."""
