"""Every process-wide hook. Each goes through the runtime, which can undo it."""
