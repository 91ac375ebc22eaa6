"""Archives, project generation, make and the cache."""
