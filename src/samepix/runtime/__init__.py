"""Process-wide services: threads, prefetching, fork safety, atomic writes, caches and pools."""
