"""Basic data types: image specs, geometry, strided views, array interop, limits and symbols."""
