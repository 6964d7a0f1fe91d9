"""Errors, atomic writes, locks, threads and devices. Imports no other package of transfuse."""
