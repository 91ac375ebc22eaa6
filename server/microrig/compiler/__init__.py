"""From a model to an archive. All contact with today's TVM is in this package."""
