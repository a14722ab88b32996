"""The tests mirror the package. Shared helpers are in `tests.support`."""
